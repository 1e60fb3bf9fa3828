# PostgreSQL, migrations, the API and a worker. See docs/compose.md.
name: twinrun

x-environment: &environment
  TWINRUN_DATABASE_URL: postgresql://twinrun@database/twinrun
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env, for instance to the output of `openssl rand -hex 24`}

x-forge: &forge
  TWINRUN_GITHUB_TOKEN:
  TWINRUN_GITHUB_APP_ID:
  TWINRUN_GITHUB_APP_KEY:
  TWINRUN_GITHUB_WEBHOOK_SECRET:

x-twinrun: &twinrun
  image: ${TWINRUN_IMAGE:-twinrun-service}
  # Built by `migrate`, or named by you. A stranger's image of this name must never be pulled.
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *environment
  networks: [service]
  volumes:
    - &home home:/var/lib/twinrun
    - &settings ${TWINRUN_SETTINGS:-./deploy/settings}:/etc/twinrun:ro

services:
  database:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: twinrun
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, for instance to the output of `openssl rand -hex 24`}
      PGDATA: /var/lib/postgresql/data
    networks: [service]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image first starts a temporary server on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, twinrun]
      interval: 3s
      start_period: 2m

  migrate:
    <<: *twinrun
    build:
      context: .
      args:
        - PYTHON_IMAGE
        - EXTRAS
    command: [migrate]
    depends_on:
      database: {condition: service_healthy}

  api:
    <<: *twinrun
    restart: unless-stopped
    command: [serve, --host, 0.0.0.0, --no-worker]
    environment:
      <<: [*environment, *forge]
      TWINRUN_API_TOKEN: ${TWINRUN_API_TOKEN:?set it in .env, for instance to the output of `openssl rand -hex 24`}
      TWINRUN_API_TOKENS:
    ports:
      - ${TWINRUN_LISTEN:-127.0.0.1:8642}:8642
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8642); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
      interval: 5s
      start_period: 2m

  worker:
    <<: *twinrun
    restart: unless-stopped
    command: [worker, --alive-file, /tmp/alive]
    # Time to remove its arms.
    stop_grace_period: 1m
    environment:
      <<: [*environment, *forge]
      HF_TOKEN:
      HF_ENDPOINT:
    group_add:
      - ${DOCKER_GID:?set it in .env to the output of `stat -c %g /var/run/docker.sock`}
    networks: [service, arms]
    volumes:
      - *home
      - *settings
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python3, -c, "import os, time; exit(time.time() - os.path.getmtime('/tmp/alive') > 60)"]
      interval: 5s
      start_period: 2m

networks:
  service:
  # Arms run other people's code, so they share a network with the worker alone, which listens on nothing.
  arms:
    name: twinrun-arms

volumes:
  database:
  home:
