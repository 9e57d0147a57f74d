name: whyred
description: Explains why the workflow run is red, in the job summary and in a pull-request comment

inputs:
  token:
    description: A token that may read the repository's actions, checks, contents and pull requests
    default: ${{ github.token }}
  comment:
    description: With `true`, keeps the explanation in one comment on the pull request. That takes write access to pull requests
    default: "false"
  fail-on:
    description: With `unexcused`, fails if a failure is not inherited or flaky. With `any`, fails on any failure
    default: never

runs:
  using: composite
  steps:
    - name: Install whyred
      shell: bash
      run: '"$GITHUB_ACTION_PATH/install"'
      env:
        WHYRED_REPOSITORY: ${{ github.action_repository }}
        WHYRED_REF: ${{ github.action_ref }}
    # A branch's name or an input could hold shell code, so no expression stands in a script.
    - name: Explain the run
      shell: bash
      run: '"$GITHUB_ACTION_PATH/explain"'
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        WHYRED_COMMENT: ${{ inputs.comment }}
        WHYRED_FAIL_ON: ${{ inputs.fail-on }}
        WHYRED_PULL_REQUEST: ${{ github.event.pull_request.number }}
