name: tokcompat
description: Blocks pull requests that break a tokenizer, and shows proof.
branding:
  icon: shield
  color: blue

inputs:
  manifest:
    description: The manifest's path. By default, tokcompat.yaml at the repository's root.
    default: ""
  target:
    description: The branch or commit that the change builds on. By default, the one that the event names.
    default: ""
  fail-on-block:
    description: Whether a blocked change fails the step. A change that could not be checked always does.
    default: "true"
  lint:
    description: Whether to lint every tokenizer too, so that a defect blocks even if it is already merged.
    default: "false"
  python:
    description: The Python, 3.10 or later, to build a private environment from. By default, the runner's.
    default: ""
  tokenizers:
    description: The major version of the tokenizers library that tokcompat itself runs on. 1 refuses some older files.
    default: "0"
  runtime:
    description: The program that reads the files, in place of the manifest's, such as python:.venv/bin/python.
    default: ""
  offline:
    description: Whether to do without a runtime that is not installed yet.
    default: "false"
  parquet:
    description: Whether to install pyarrow too, which a Parquet corpus needs.
    default: "false"
  working-directory:
    description: Where the repository is checked out.
    default: .
  sarif:
    description: A path to write SARIF to, for code scanning.
    default: ""
  comment:
    description: Whether to keep the summary in a pull request comment. It needs write permission for pull-requests.
    default: "false"
  token:
    description: The token for the comment.
    default: ${{ github.token }}

outputs:
  verdict:
    description: COMPATIBLE, CONDITIONALLY_COMPATIBLE or INCOMPATIBLE; UNKNOWN if the change could not be checked.
    value: ${{ steps.check.outputs.verdict }}
  passed:
    description: true or false. A declared break passes.
    value: ${{ steps.check.outputs.passed }}
  required-bump:
    description: The version bump that declares the change (none, minor or major).
    value: ${{ steps.check.outputs.required-bump }}
  report:
    description: The path of the JSON report.
    value: ${{ steps.check.outputs.report }}

runs:
  using: composite
  steps:
    - name: Install tokcompat
      id: install
      shell: bash
      env:
        BASE_PYTHON: ${{ inputs.python }}
        TOKENIZERS: ${{ inputs.tokenizers }}
        PARQUET: ${{ inputs.parquet }}
      run: |
        if ! base=$(command -v "${BASE_PYTHON:-python3}" || command -v "${BASE_PYTHON:-python}"); then
          echo "::error::tokcompat found no Python. Run actions/setup-python first, or correct the input python."
          exit 2
        fi
        private=$("$base" -I "$GITHUB_ACTION_PATH/action/install.py" "$RUNNER_TEMP/tokcompat-environment" "$TOKENIZERS" "$PARQUET")
        echo "python=$private" >> "$GITHUB_OUTPUT"

    - name: Check the tokenizers
      id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PRIVATE_PYTHON: ${{ steps.install.outputs.python }}
        MANIFEST: ${{ inputs.manifest }}
        TARGET: ${{ inputs.target }}
        RUNTIME: ${{ inputs.runtime }}
        LINT: ${{ inputs.lint }}
        OFFLINE: ${{ inputs.offline }}
        FAIL_ON_BLOCK: ${{ inputs.fail-on-block }}
        SARIF: ${{ inputs.sarif }}
        COMMENT: ${{ inputs.comment }}
        TOKCOMPAT_COMMENT_KEY: ${{ toJSON(matrix) }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        is_true() {
          case "$2" in
            true | True | TRUE) return 0 ;;
            false | False | FALSE) return 1 ;;
            *) echo "::error::The input $1 must be true or false."; exit 2 ;;
          esac
        }
        args=(check --format github)
        if [ -n "$MANIFEST" ]; then args+=("--manifest=$MANIFEST"); fi
        if [ -n "$TARGET" ]; then args+=("--target=$TARGET"); fi
        if [ -n "$RUNTIME" ]; then args+=("--runtime=$RUNTIME"); fi
        if is_true offline "${OFFLINE:-false}"; then args+=(--offline); fi
        if is_true lint "${LINT:-false}"; then args+=(--lint); fi
        if [ -n "$SARIF" ]; then args+=("--write=sarif=$SARIF"); fi
        if is_true comment "${COMMENT:-false}"; then args+=(--comment); fi
        if is_true fail-on-block "${FAIL_ON_BLOCK:-true}"; then when_blocked=1; else when_blocked=0; fi

        # Packages and runtimes stay in the runner's tool cache, which outlives the job and is out of a pull request's reach.
        if [ -w "${RUNNER_TOOL_CACHE:-}" ]; then export TOKCOMPAT_CACHE="${TOKCOMPAT_CACHE:-$RUNNER_TOOL_CACHE/tokcompat}"; fi

        # -I keeps the checked-out repository off Python's path, so nothing in it can be imported.
        status=0
        "$PRIVATE_PYTHON" -I -m tokcompat "${args[@]}" || status=$?
        # Python also exits with 1 if it cannot start, but then there is no output.
        if [ "$status" = 1 ] && grep -qx passed=false "$GITHUB_OUTPUT"; then status=$when_blocked; fi
        exit "$status"
