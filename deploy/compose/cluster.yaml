# Two daemons on one node of OpenSearch and an S3 store, to try a cluster out. Nothing in it is replicated.
#
#   S3_SECRET_KEY=… docker compose --file cluster.yaml up --detach
#   S3_SECRET_KEY=… docker compose --file cluster.yaml exec whyred whyred token create --scope admin
name: whyred-cluster

services:
  whyred:
    image: ${WHYRED_IMAGE:-whyred:0.1.0}
    entrypoint: [whyred]
    command: [serve]
    user: "65532:65532"
    read_only: true
    cap_drop: [ALL]
    tmpfs: ["/var/lib/whyred:uid=65532,gid=65532"]
    deploy: {replicas: 2}
    restart: unless-stopped
    ports: ["127.0.0.1:7733-7734:7733"]
    configs: [{source: whyred, target: /etc/whyred/whyred.toml}]
    environment:
      WHYRED_CONFIG: /etc/whyred/whyred.toml
      TMPDIR: /var/lib/whyred
      AWS_ACCESS_KEY_ID: whyred
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose a secret key for the S3 store}
    depends_on:
      opensearch: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
    volumes: [opensearch:/usr/share/opensearch/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD, curl, --silent, --fail, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow"]
      interval: 5s
      retries: 60

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -ip=s3, -ip.bind=0.0.0.0, -s3, -master.telemetry=false, -master.volumeSizeLimitMB=1024]
    environment:
      AWS_ACCESS_KEY_ID: whyred
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose a secret key for the S3 store}
    volumes: [s3:/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=/dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c, "echo 's3.bucket.create -name logs' | weed shell -master=s3:9333"]
    depends_on:
      s3: {condition: service_healthy}

configs:
  whyred:
    file: cluster.toml

volumes:
  opensearch:
  s3:
