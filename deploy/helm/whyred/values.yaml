# embedded: one daemon with a volume. cluster: any number of daemons on OpenSearch and S3.
mode: embedded

image:
  # There is no public image; build one and name it here.
  repository: whyred
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Only for mode cluster.
replicas: 2

# Becomes the [cluster] table, and takes each of its keys. Passwords and keys go in `secrets`.
cluster:
  opensearch: []
  bucket: ""

# Becomes the [access] table. With no anonymous scopes, nobody gets in without a token.
access:
  anonymous: []
  hosts: []

# Settings as in config/whyred.toml, without `data`, `listen`, [access] and [cluster].
config: ""

secrets:
  # A Secret whose keys become variables, such as OPENSEARCH_PASSWORD (read if cluster.username is set),
  # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and GITHUB_TOKEN.
  variables: ""
  # A Secret whose keys become files in /etc/whyred/secrets, such as a CA or an App's key.
  files: ""

# Only for mode embedded.
storage:
  size: 50Gi
  className: ""

# Only for mode cluster. Uploads wait here, and a backup needs room for the whole store.
scratchSize: 10Gi

service:
  type: ClusterIP
  port: 7733

serviceAccount:
  # Such as the role that opens the bucket.
  annotations: {}

resources:
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 1536Mi

podAnnotations: {}
nodeSelector: {}
tolerations: []
