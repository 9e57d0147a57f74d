# Sends /var/log/builds/RUN/JOB.log to whyred. It needs the Collector's contrib build, and WHYRED_TOKEN.
receivers:
  filelog:
    include: [/var/log/builds/*/*.log]
    start_at: beginning
    include_file_path: true
    preserve_leading_whitespaces: true
    storage: file_storage
    operators:
      - type: regex_parser
        parse_from: attributes["log.file.path"]
        regex: '(?P<run>[^/]+)/(?P<job>[^/]+)\.log\z'

exporters:
  otlphttp:
    endpoint: http://127.0.0.1:7733
    headers: {Authorization: "Bearer ${env:WHYRED_TOKEN}"}
    # Lines are stored in the order in which they arrive.
    sending_queue: {num_consumers: 1}

extensions:
  file_storage: {create_directory: true}

service:
  extensions: [file_storage]
  pipelines:
    logs: {receivers: [filelog], exporters: [otlphttp]}
