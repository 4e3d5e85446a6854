# A member. It only connects outward. `sh start.sh DATA` points it at your data and starts it.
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
  member:
    <<: *service
    build: *build
    command: [fedtally, member, /kit, --data, "/site/${FEDTALLY_DATA:-data}", --local-port, "9094"]
    restart: unless-stopped
    # Set these in .env to change them.
    environment: [FEDTALLY_THREADS, FEDTALLY_MIN_CLASS_SIZE, https_proxy]
    volumes:
      - ./kit.json:/kit/kit.json:ro
      - ./ca.crt:/kit/ca.crt:ro
      - ./keys:/kit/keys:ro
      - ./study:/kit/study:ro
      - ./records:/kit/records
      - type: bind
        source: ./${FEDTALLY_DATA:-data}
        target: /site/${FEDTALLY_DATA:-data}
        read_only: true
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9094"]
      interval: 10s
      start_period: 10m
