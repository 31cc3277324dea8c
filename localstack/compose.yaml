name: waltrail

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: waltrail
    ports: ["127.0.0.1:54320:5432"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      retries: 30

  localstack:
    # 4.14.0 is the last image that starts with no token.
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.14.0}
    environment:
      LOCALSTACK_AUTH_TOKEN: ${LOCALSTACK_AUTH_TOKEN:-}
      DISABLE_EVENTS: "1"
    ports: ["127.0.0.1:4566:4566"]
    # LocalStack starts a container for each function.
    volumes: ["/var/run/docker.sock:/var/run/docker.sock"]

  streamer:
    image: waltrail-streamer:local
    pull_policy: never
    read_only: true
    restart: on-failure
    env_file:
      # The module's output, which `up` writes.
      - path: streamer.env
        required: false
    environment:
      AWS_ENDPOINT_URL: http://localstack:4566
      AWS_ACCESS_KEY_ID: test
      AWS_SECRET_ACCESS_KEY: test
      AWS_EC2_METADATA_DISABLED: "true"
      # This PostgreSQL has no certificate.
      PGSSLMODE: disable
    depends_on:
      postgres: {condition: service_healthy}
      localstack: {condition: service_healthy}
