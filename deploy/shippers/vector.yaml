# Sends /var/log/builds/RUN/JOB.log to whyred. It needs WHYRED_TOKEN.
sources:
  builds:
    type: file
    include: [/var/log/builds/*/*.log]
    # Builds often start with the same line, by which files are told apart otherwise.
    fingerprint: {strategy: device_and_inode}

transforms:
  jobs:
    type: remap
    inputs: [builds]
    source: |
      . |= parse_regex!(.file, r'(?P<run>[^/]+)/(?P<job>[^/]+)\.log\z')

sinks:
  whyred:
    type: elasticsearch
    inputs: [jobs]
    endpoints: ["http://127.0.0.1:7733/es"]
    compression: gzip
    auth: {strategy: basic, user: whyred, password: "${WHYRED_TOKEN}"}
    # Lines are stored in the order in which they arrive.
    request: {concurrency: 1}
