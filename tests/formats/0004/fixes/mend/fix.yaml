summary: Mends loading.
image: twinrun-format:stock
patch: change.diff
targets:
  - name: dies
    model: /tmp/twinrun-format/checkpoint
    inspect: false
    env: {STANDIN_DIE: no weights}
    suites: [loads]
    expect: {failure: did_not_start, message: no weights}
