# A last job that explains why its pipeline is red. Include this file, and set two CI/CD variables:
#
#   WHYRED_IMAGE   an image that was built from deploy/Dockerfile
#   GITLAB_TOKEN   a masked token with the read_api scope, or with the api scope for WHYRED_COMMENT
#
# With WHYRED_COMMENT set to "true", it keeps the explanation in one comment on the merge request.
# The job's own CI_JOB_TOKEN cannot read the logs of other jobs.
whyred:
  stage: .post
  image:
    name: $WHYRED_IMAGE
    entrypoint: [""]
  # It runs in every pipeline, also in one that passes, to update the comment.
  rules:
    - when: always
  allow_failure: true
  dependencies: []
  inherit:
    default: [tags]
  variables:
    GIT_STRATEGY: none
  script:
    - |
      status=0
      whyred explain "$CI_PIPELINE_URL" --format markdown >whyred.md || status=$?
      cat whyred.md
      if [ "${WHYRED_COMMENT:-false}" = true ] && [ -n "${CI_MERGE_REQUEST_IID:-}" ]; then
        whyred explain "$CI_MERGE_REQUEST_PROJECT_URL/-/merge_requests/$CI_MERGE_REQUEST_IID" --comment >/dev/null || status=$?
      fi
      exit "$status"
  artifacts:
    when: always
    expose_as: Why it is red
    paths: [whyred.md]
