# Prefect on PostgreSQL, a Dask scheduler with TLS, a worker for each GPU, and one nightly study.
# docs/clusters.md lists the variables.
x-environment: &environment
  HOME: /lab/.home
  USER: knuckleflow
  DO_NOT_TRACK: "1"
  HF_HUB_DISABLE_TELEMETRY: "1"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"
  PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN:?give it as user:password}
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/ca.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /tls/key.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /tls/key.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /tls/key.pem

x-service: &service
  image: knuckleflow:local
  build: {context: .., dockerfile: infra/Dockerfile}
  user: ${LAB_USER:?give the owner of the lab folder as uid:gid}
  init: true
  restart: unless-stopped
  environment: *environment
  volumes:
    - ${LAB:?give the folder that holds the study, its data and the store}:/lab
    - ${TLS:?give the folder that certificates.sh wrote}:/tls:ro

x-worker: &worker
  <<: *service
  # The second thread takes the stages that need no GPU.
  command: >-
    dask worker tls://scheduler:8786 --nthreads 2 --resources GPU=1 --memory-limit 0
    --no-dashboard --dashboard-address 127.0.0.1:0
  depends_on: [scheduler]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: prefect
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?give letters and digits}
    volumes: ["history:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 24

  prefect:
    <<: *service
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      <<: *environment
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 60
    depends_on:
      postgres: {condition: service_healthy}

  scheduler:
    <<: *service
    command: dask scheduler --protocol tls --host scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  # Copy this for each further GPU, with its number in `device_ids`.
  worker-0:
    <<: *worker
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]

  nightly:
    <<: *service
    hostname: nightly  # Runs are judged alive by a lock on their own host, and by a slower heartbeat elsewhere.
    command:
      - knuckleflow
      - deploy
      - ${STUDY:-study.yaml}
      - --cron=${CRON:-0 2 * * *}
      - --timezone=${TIMEZONE:?give a time zone such as Europe/London}
      - --cluster=tls://scheduler:8786
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_started}

volumes:
  history:
