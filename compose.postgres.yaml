# docker compose -f compose.yaml -f compose.postgres.yaml up --build --wait. See docs/reference/compose.md.

x-shared: &shared
  environment:
    ROLLMESH_STORE: postgresql://rollmesh@/rollmesh?host=/postgres
  volumes: ["postgres-socket:/postgres:ro"]
  depends_on:
    postgres: {condition: service_healthy}

services:
  coordinator: *shared

  # More coordinators, which play their share of every run. Clients call the one that has the port.
  peer:
    <<: *shared
    extends: {file: compose.yaml, service: coordinator}
    ports: !reset []

  # Only those that mount its socket can reach it, so it needs no password.
  postgres:
    image: ${ROLLMESH_POSTGRES:-postgres:15}
    command: [postgres, -c, max_connections=200]
    user: postgres
    network_mode: none
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      POSTGRES_USER: rollmesh
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes: ["postgres:/var/lib/postgresql/data", "postgres-socket:/var/run/postgresql"]
    healthcheck:
      # Not by the socket, which also answers while the image is still making the database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rollmesh]
      interval: 3s
      start_period: 10m # it may have to recover

volumes:
  postgres:
  postgres-socket:
