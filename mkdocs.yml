site_name: twinrun
theme: {name: readthedocs, highlightjs: false}
plugins: [search]
hooks: [docs/commands.py]
exclude_docs: "*.py"
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - guides/review-a-pull-request.md
      - guides/carry-a-stack.md
      - guides/publish-a-checkpoint.md
      - guides/run-nightly.md
      - guides/run-on-a-cluster.md
      - guides/find-why-arms-differ.md
  - Reference:
      - glossary.md
      - commands.md
      - settings.md
      - verdicts.md
      - Runs: [running.md, patches.md, stacks.md, bisect.md, recovery.md, import.md, fixes.md]
      - Suites: [suites.md, serving.md, audio.md]
      - Without a server: [compare.md, diagnose.md, inspect.md, listen.md]
      - Where arms run: [nodes.md, kubernetes.md, slurm.md, cpu.md]
      - The service: [service.md, pages.md, pull-requests.md, nightly.md, compose.md, storage.md]
      - From a program: [python.md, writing-a-suite.md, writing-a-runtime.md]
  - Explanations:
      - replay.md
      - statistics.md
      - reuse.md
      - isolation.md
      - architecture.md
      - Evidence: [limits.md, planted-faults.md, benchmarks.md]
