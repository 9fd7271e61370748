# Airflow with this provider and the example DAGs, its metadata database, and a warehouse.
#
#   docker compose up --build
#
# The UI is at http://127.0.0.1:8080 (airflow / airflow). The passwords are public: this is for one's own machine only.

x-airflow: &airflow
  build:
    context: .
    dockerfile_inline: |
      FROM apache/airflow:3.4.1
      COPY --chown=airflow:0 pyproject.toml README.md /opt/provider/
      COPY --chown=airflow:0 airflow_incremental /opt/provider/airflow_incremental
      RUN pip install --no-cache-dir "apache-airflow==$${AIRFLOW_VERSION}" /opt/provider
  environment: &airflow-environment
    AIRFLOW__API__SECRET_KEY: local-use-only
    AIRFLOW__API_AUTH__JWT_SECRET: local-use-only-local-use-only-local-use-only-local-use-only-local-use-only
    AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-apiserver:8080/execution/
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__FERNET_KEY: ""
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:airflow@postgres/airflow
    AIRFLOW_CONN_WAREHOUSE: postgresql://warehouse:warehouse@warehouse:5432/warehouse
  volumes:
    - ./dags:/opt/airflow/dags:ro
    # A named volume, so that no container writes to the checkout and no AIRFLOW_UID is needed.
    - airflow-logs:/opt/airflow/logs

x-airflow-component: &airflow-component
  <<: *airflow
  restart: unless-stopped
  depends_on:
    airflow-init:
      condition: service_completed_successfully
    warehouse:
      condition: service_healthy

x-postgres: &postgres
  image: postgres:17
  restart: unless-stopped
  healthcheck:
    # Over TCP, since the image's set-up phase already answers on the socket.
    test: [CMD, pg_isready, --host, 127.0.0.1]
    interval: 5s
    retries: 12

services:
  postgres:
    <<: *postgres
    environment:
      POSTGRES_DB: airflow
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: airflow
    volumes:
      - metadata:/var/lib/postgresql/data

  warehouse:
    <<: *postgres
    environment:
      POSTGRES_DB: warehouse
      POSTGRES_USER: warehouse
      POSTGRES_PASSWORD: warehouse
    ports:
      - 127.0.0.1:${WAREHOUSE_PORT:-5433}:5432
    volumes:
      - warehouse:/var/lib/postgresql/data

  airflow-init:
    <<: *airflow
    # The image's entrypoint migrates the database and creates the user before it runs the command.
    command: version
    environment:
      <<: *airflow-environment
      _AIRFLOW_DB_MIGRATE: "true"
      _AIRFLOW_WWW_USER_CREATE: "true"
      _AIRFLOW_WWW_USER_USERNAME: airflow
      _AIRFLOW_WWW_USER_PASSWORD: airflow
    depends_on:
      postgres:
        condition: service_healthy

  airflow-apiserver:
    <<: *airflow-component
    command: api-server
    ports:
      - 127.0.0.1:${AIRFLOW_PORT:-8080}:8080
    healthcheck:
      test: [CMD, curl, --fail, "http://localhost:8080/api/v2/monitor/health"]
      interval: 10s
      retries: 12
      start_period: 30s

  airflow-scheduler:
    <<: *airflow-component
    command: scheduler

  airflow-dag-processor:
    <<: *airflow-component
    command: dag-processor

volumes:
  airflow-logs:
  metadata:
  warehouse:
