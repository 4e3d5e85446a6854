# The demo as a true federation: `docker compose up`, then open runs/demo/report.html.
# Each member has only its own data, and no container can reach anything outside.
x-service: &service
  image: fedtally:demo
  pull_policy: never
  user: "10001:10001"
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: {no_proxy: "*", FLWR_LOG_LEVEL: WARNING}

x-member: &member
  <<: *service
  command: [fedtally, member, /kit, --data, /kit/data.npz, --threads, "1", --local-port, "9094"]
  restart: on-failure
  depends_on:
    proxy: {condition: service_healthy}
  networks: [members]
  healthcheck:
    test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9094"]
    interval: 10s
    start_period: 3m

services:
  # On the first start only: makes the keys, and deals the data out to the volumes.
  setup:
    <<: *service
    pull_policy: build
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        - BASE_IMAGE=${FEDTALLY_BASE_IMAGE:-python:3.11-slim-bookworm}
        - http_proxy
        - HTTP_PROXY
        - https_proxy
        - HTTPS_PROXY
        - no_proxy
        - NO_PROXY
        - FEDTALLY_PROXY_CA
    command: [python, -m, fedtally.cli.services, demo-setup]
    network_mode: none
    volumes:
      - public:/coordinator/public
      - study:/coordinator/study
      - tls:/coordinator/tls
      - kit-1:/kits/1
      - kit-2:/kits/2
      - kit-3:/kits/3
      - kit-4:/kits/4
      - kit-5:/kits/5
      - kit-6:/kits/6

  # Docker creates runs/ for root alone. This is the one command that runs as root, and it only
  # opens that folder to the ServerApp and to you.
  runs-folder:
    <<: *service
    user: "0"
    cap_add: [FOWNER]
    command: [chmod, "777", /host/runs]
    depends_on: [setup]
    network_mode: none
    volumes: ["./runs:/host/runs"]

  superlink:
    <<: *service
    command: [python, -m, fedtally.cli.services, superlink]
    restart: on-failure
    depends_on:
      setup: {condition: service_completed_successfully}
    networks: [control]
    volumes: ["public:/coordinator/public:ro", "tls:/coordinator/tls:ro", "state:/state"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8000"]
      interval: 2s
      start_period: 2m

  proxy:
    <<: *service
    command: [nginx, -e, stderr]
    restart: on-failure
    depends_on:
      superlink: {condition: service_healthy}
    networks: [control, members]
    volumes: ["public:/coordinator/public:ro", "tls:/coordinator/tls:ro"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8443"]
      interval: 2s

  serverapp:
    <<: *service
    entrypoint: [python, -m, fedtally.cli.services, demo-run]
    working_dir: /host
    depends_on:
      proxy: {condition: service_healthy}
      runs-folder: {condition: service_completed_successfully}
    networks: [control]
    volumes:
      - public:/coordinator/public:ro
      - study:/coordinator/study:ro
      - /coordinator/activity
      - ./runs:/host/runs
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/superlink/8000"]

  alder: {<<: *member, volumes: ["kit-1:/kit:ro", /kit/records]}
  birch: {<<: *member, volumes: ["kit-2:/kit:ro", /kit/records]}
  cedar: {<<: *member, volumes: ["kit-3:/kit:ro", /kit/records]}
  dogwood: {<<: *member, volumes: ["kit-4:/kit:ro", /kit/records]}
  elm: {<<: *member, volumes: ["kit-5:/kit:ro", /kit/records]}
  fir: {<<: *member, volumes: ["kit-6:/kit:ro", /kit/records]}

networks:
  control: {internal: true}
  members: {internal: true}

volumes:
  public: {}
  study: {}
  tls: {}
  state: {}
  kit-1: {}
  kit-2: {}
  kit-3: {}
  kit-4: {}
  kit-5: {}
  kit-6: {}
