mode: cluster
cluster:
  opensearch: ["https://search:9200"]
  bucket: ci-logs
  username: whyred
  ca_file: /etc/whyred/secrets/ca.pem
  shards: 6
config: |
  public_url = "https://ci.example.com"
  [retention]
  max_age = "400d"
secrets:
  variables: whyred-variables
  files: whyred-files
