# One daemon with its store on a volume. It does not start until there is a token:
#
#   docker compose --file single.yaml run --rm whyred token create --scope admin
#   docker compose --file single.yaml up --detach
name: whyred

services:
  whyred:
    image: ${WHYRED_IMAGE:-whyred:0.1.0}
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    # Add "--github", "OWNER/REPO" to fetch its jobs.
    command: [serve]
    environment: [GITHUB_TOKEN]
    ports: ["127.0.0.1:7733:7733"]
    volumes: [data:/var/lib/whyred]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Unfinished requests get 20 seconds.
    stop_grace_period: 30s

volumes:
  data:
