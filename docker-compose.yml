# The API, the scheduler, and MLflow on Postgres. `make up` starts it; see docs/operations.md.
name: traffic-tfm

x-app: &app
  build: .
  init: true
  restart: unless-stopped

x-settings: &settings
  TRAFFIC_TFM_MLFLOW_URI: http://mlflow:5000

x-project: &project
  <<: *app
  # The owner of the project folder, so that the containers can write to it.
  user: "${PROJECT_USER:-1000:1000}"
  volumes:
    - ${PROJECT_DIR:-./project}:/project
  env_file: # the project's own secrets, such as a feed's token or the keys for S3
    - { path: "${PROJECT_DIR:-./project}/.env", required: false }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make up}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 5s

  mlflow:
    <<: *app
    command: [mlflow, server, --host, 0.0.0.0, --port, "5000", --workers, "1", --artifacts-destination, /artifacts]
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres:5432/mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?run make up}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
    volumes:
      - artifacts:/artifacts
    ports:
      - 127.0.0.1:5000:5000 # MLflow has no login
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:5000/health').raise_for_status()"]
      interval: 10s
      start_period: 60s

  scheduler:
    <<: *project
    command: [traffic-tfm, schedule]
    environment: *settings
    stop_grace_period: 1m
    depends_on:
      mlflow: { condition: service_healthy }
    healthcheck:
      test: [CMD, traffic-tfm, status, --check]
      interval: 5m
      timeout: 1m
      start_period: 15m

  api:
    <<: *project
    command: [traffic-tfm, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      TRAFFIC_TFM_API_KEY: ${TRAFFIC_TFM_API_KEY:?run make up}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz').raise_for_status()"]
      interval: 10s
      start_period: 30s

  trainer: # docker compose --profile gpu run --rm trainer
    <<: *project
    profiles: [gpu]
    build: { context: ., args: { TORCH_INDEX: "https://pypi.org/simple" } }
    restart: "no"
    command: [traffic-tfm, train]
    environment: *settings
    depends_on:
      mlflow: { condition: service_healthy }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  postgres:
  artifacts:
