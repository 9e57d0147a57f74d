# Sends /var/log/builds/RUN/JOB.log to whyred. It needs Fluent Bit 3.2 or later, and WHYRED_TOKEN.
parsers:
  - name: job
    format: regex
    regex: '(?<run>[^/]+)/(?<job>[^/]+)\.log$'

pipeline:
  inputs:
    - name: tail
      path: /var/log/builds/*/*.log
      path_key: file
      read_from_head: true
      db: /var/lib/fluent-bit/builds.db
  filters:
    - name: parser
      match: "*"
      key_name: file
      parser: job
      reserve_data: true
  outputs:
    - name: es
      match: "*"
      host: 127.0.0.1
      port: 7733
      path: /es
      suppress_type_name: true
      http_user: whyred
      http_passwd: ${WHYRED_TOKEN}
      retry_limit: no_limits
      # Lines are stored in the order in which they arrive.
      workers: 1
      net.max_worker_connections: 1
