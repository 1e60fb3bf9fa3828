# Copy this to .github/workflows/twinrun.yml. Adding the label `twinrun` tests the commit that is the head then.
name: twinrun

# This event takes the workflow from the default branch, so a pull request cannot change it.
# Do not check the pull request out: twinrun fetches the diff, and would read a twinrun.toml that it found.
on:
  pull_request_target:
    types: [labeled, synchronize]

permissions:
  contents: read
  pull-requests: write
  statuses: write

# A push cancels the run under way and starts none. Another label cancels nothing.
concurrency:
  group: twinrun-${{ github.event.pull_request.number }}-${{ github.event.label.name || 'twinrun' }}
  cancel-in-progress: true

jobs:
  twinrun:
    if: github.event.label.name == 'twinrun'
    runs-on: self-hosted
    timeout-minutes: 180
    steps:
      # Name the repository in which you keep twinrun, and a commit of it.
      - uses: your-org/twinrun@main
        with:
          arguments: --model nvidia/Qwen3-30B-A3B-NVFP4 -- -tp 2
