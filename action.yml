name: twinrun
description: Test a vLLM pull request on a checkpoint, and keep the verdict in a comment and a commit status.

inputs:
  arguments:
    description: More of `twinrun run`, such as `--model NAME -- -tp 2`. It is split as a shell would, and nothing is expanded.
    required: true
  pull-request:
    description: The pull request's number.
    default: ${{ github.event.pull_request.number }}
  commit:
    description: The full hash of the commit that may run.
    default: ${{ github.event.pull_request.head.sha }}
  token:
    description: A token that may write to pull requests and statuses.
    default: ${{ github.token }}
  python:
    description: Python 3.11 or later.
    default: python3

runs:
  using: composite
  steps:
    - name: Install twinrun
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/twinrun"
        "$RUNNER_TEMP/twinrun/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/requirements.lock" uv
        cd "$GITHUB_ACTION_PATH"
        "$RUNNER_TEMP/twinrun/bin/uv" pip install --quiet --python "$RUNNER_TEMP/twinrun/bin/python" \
          --constraint requirements.lock .
    # Inputs arrive as variables, so that none is read as a script. With `exec`, a cancelled job's signal reaches twinrun.
    - name: Run twinrun
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        PULL_REQUEST: ${{ github.repository }}#${{ inputs.pull-request }}@${{ inputs.commit }}
        TWINRUN_GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        export TWINRUN_GITHUB_URL="$GITHUB_API_URL"
        exec "$RUNNER_TEMP/twinrun/bin/python" -I -c \
          'import os, shlex, sys; os.execv(sys.argv[1], sys.argv[1:] + shlex.split(os.environ["ARGUMENTS"]))' \
          "$RUNNER_TEMP/twinrun/bin/twinrun" run --pr "$PULL_REQUEST" --comment \
          --comment-link "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
