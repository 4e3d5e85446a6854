# The coordinator. `docker compose up -d` starts it, and `fedtally status` and `fedtally run` use it.
x-service: &service
  image: fedtally:0.1.0-2c97b0a4a014
  pull_policy: never
  user: "${FEDTALLY_USER:-10001:10001}"
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-build: &build
  context: source
  dockerfile: deploy/Dockerfile
  args:
    BASE_IMAGE: ${FEDTALLY_BASE_IMAGE:-python:3.11-slim-bookworm}

services:
  # Never publish this service's port: anyone who reaches it can register keys and start runs.
  superlink:
    <<: *service
    build: *build
    command: [python, -m, fedtally.cli.services, superlink]
    restart: unless-stopped
    environment: {no_proxy: "*"}
    networks: [control]
    volumes:
      - ./public:/coordinator/public:ro
      - ./tls:/coordinator/tls:ro
      - state:/state
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8000"]
      interval: 5s
      start_period: 2m

  proxy:
    <<: *service
    command: [nginx, -e, stderr]
    restart: unless-stopped
    depends_on: [superlink]
    networks: [control, outside]
    ports: ["${FEDTALLY_PUBLISH:-8443}:8443"]
    volumes:
      - ./public:/coordinator/public:ro
      - ./tls:/coordinator/tls:ro
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8443"]
      interval: 5s

  # The ServerApp, for as long as `fedtally run` lasts.
  serverapp:
    <<: *service
    profiles: [commands]
    entrypoint: [python, -m, fedtally.cli.services, run]
    environment: {no_proxy: "*", TMPDIR: /state}
    networks: [control]
    volumes:
      - ./public:/coordinator/public:ro
      - ./study:/coordinator/study:ro
      - scratch:/state
      - {type: bind, source: "${FEDTALLY_RUN:-/dev/null}", target: "${FEDTALLY_RUN:-/unused}"}
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/superlink/8000"]

  status:
    <<: *service
    profiles: [commands]
    entrypoint: [python, -m, fedtally.cli.services, status]
    environment: {no_proxy: "*"}
    networks: [control]
    volumes:
      - ./public:/coordinator/public:ro
      - ./study:/coordinator/study:ro

networks:
  control: {internal: true}
  outside: {}

volumes:
  state: {}
  scratch: {}
