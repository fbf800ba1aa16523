# docker compose up --build --wait --scale runtime=3. See docs/reference/compose.md.
name: rollmesh

x-build: &build
  BASE: ${ROLLMESH_BASE:-python:3.12-slim}
  EXTRAS: ${ROLLMESH_EXTRAS:-}
  PACKAGES: ${ROLLMESH_PACKAGES:-}

# At the same path as on the host, because clients name a taskset by its absolute path.
x-tasksets: &tasksets
  type: bind
  source: &folder ${ROLLMESH_TASKSETS:-${PWD:?set ROLLMESH_TASKSETS to an absolute path}/tasksets}
  target: *folder
  read_only: true
  bind: {create_host_path: true}

x-environment: &environment
  ROLLMESH_TOKEN:
  ROLLMESH_TOKEN_FILE: /token/token

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 1m

x-service: &service
  image: ${COMPOSE_PROJECT_NAME}:services
  pull_policy: never # `token` builds it
  init: true # reaps what users' code leaves behind
  restart: unless-stopped
  stop_grace_period: 330s # SIGTERM drains for up to 300 s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *environment
  volumes: ["token:/token:ro", "cache:/home/rollmesh/.cache", *tasksets]
  depends_on:
    token: {condition: service_completed_successfully}

services:
  coordinator:
    <<: *service
    command: >-
      serve coordinator --listen 0.0.0.0:7400 --runtime runtime:7401 --harness harness:7402
      --taskset taskset:7403 --scoring scoring:7404 --policy policy:7405
    ports: ["127.0.0.1:${ROLLMESH_PORT:-7400}:7400"]
    environment:
      <<: *environment
      ROLLMESH_STORE: /store
      OPENAI_API_KEY:
      HF_TOKEN:
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["token:/token:ro", "models:/home/rollmesh/.cache", *tasksets, "store:/store"]
    # It would wait for them anyway. This has Compose stop it first, while they can finish its work.
    depends_on:
      token: {condition: service_completed_successfully}
      runtime: {condition: service_started}
      harness: {condition: service_started}
      taskset: {condition: service_started}
      scoring: {condition: service_started}
      policy: {condition: service_started, required: false}
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rollmesh.rpc.health, "127.0.0.1:7400"]

  runtime:
    <<: *service
    command: serve runtime --listen 0.0.0.0:7401
    user: "0:0" # the socket's group differs from host to host, and the socket is as good as root
    volumes:
      - token:/token:ro
      - bundles:/root/.cache
      - ${ROLLMESH_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rollmesh.rpc.health, "127.0.0.1:7401"]

  harness:
    <<: *service
    command: serve harness --listen 0.0.0.0:7402
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rollmesh.rpc.health, "127.0.0.1:7402"]

  taskset:
    <<: *service
    command: serve taskset --listen 0.0.0.0:7403
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rollmesh.rpc.health, "127.0.0.1:7403"]

  scoring:
    <<: *service
    command: serve scoring --listen 0.0.0.0:7404
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rollmesh.rpc.health, "127.0.0.1:7404"]

  # `docker compose logs viewer` has its link, which is why its port is the same inside and out.
  viewer:
    <<: *service
    command: view --server coordinator:7400 --listen 0.0.0.0:${ROLLMESH_VIEWER_PORT:-7410}
    ports: ["127.0.0.1:${ROLLMESH_VIEWER_PORT:-7410}:${ROLLMESH_VIEWER_PORT:-7410}"]
    volumes: ["token:/token:ro", "models:/home/rollmesh/.cache:ro", *tasksets] # for tokenizers
    depends_on:
      coordinator: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -Sc, "import socket; socket.create_connection(('127.0.0.1', ${ROLLMESH_VIEWER_PORT:-7410}))"]

  policy:
    <<: *service
    profiles: [local]
    image: ${COMPOSE_PROJECT_NAME}:policy
    build:
      args: {<<: *build, EXTRAS: local, PACKAGES: ""}
    command: >-
      serve policy --listen 0.0.0.0:7405
      --model local:${ROLLMESH_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
    environment:
      <<: *environment
      HF_TOKEN:
    volumes: ["token:/token:ro", "models:/home/rollmesh/.cache", *tasksets]
    healthcheck:
      <<: *health
      test: [CMD, python, -m, rollmesh.rpc.health, "127.0.0.1:7405"]
      start_period: 1h # it may have to download the model

  # Runs once, first. Only its owner can read the token that clients on the host use, and the
  # services are another user, so they get a copy.
  token:
    image: ${COMPOSE_PROJECT_NAME}:services
    pull_policy: never
    build: {args: *build}
    user: "0:0"
    network_mode: none
    environment:
      ROLLMESH_TOKEN:
      XDG_CONFIG_HOME: /host/config
    volumes:
      - token:/token
      # Not just rollmesh's folder in it, or Docker might make this one, and leave it to root.
      - ${XDG_CONFIG_HOME:-~/.config}:/host/config
      - {<<: *tasksets, target: /host/tasksets, read_only: false}
      - ./compose.yaml:/host/compose.yaml:ro
    entrypoint: [python, -c]
    command:
      - |
        import os, pathlib
        from rollmesh.rpc.auth import server_token

        # Docker makes a missing folder as root. It should belong to whoever has this checkout.
        user = os.stat("/host/compose.yaml")
        for folder in ("/host/config", "/host/tasksets"):
            if os.stat(folder).st_uid == 0 and not os.listdir(folder):
                os.chown(folder, user.st_uid, user.st_gid)

        user = os.stat("/host/config")
        os.setegid(user.st_gid)
        os.seteuid(user.st_uid)
        token = server_token()
        os.seteuid(0)

        draft = pathlib.Path("/token/draft")  # running services may be reading the old copy
        draft.write_text(token)
        draft.replace("/token/token")

volumes:
  store:
  token:
  models:
  bundles:
  cache: # apart from the models, because users' code writes to it
