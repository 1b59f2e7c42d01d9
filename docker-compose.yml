# Tripcast on one machine, trained first on the data directory ./data. See docs/deployment.md.
#
#   export TRIPCAST_HTTP__TOKEN=$(openssl rand -hex 24)
#   docker compose up --build --detach --scale worker=2

x-settings: &settings
  TRIPCAST_BROKER: kafka:19092
  TRIPCAST_DATA: /data
  TRIPCAST_MODELS: /models

x-trainer: &trainer
  build: { context: ., target: trainer }
  init: true
  environment:
    <<: *settings
    FIRST_DATA: /first-data
  volumes:
    # The short syntax would take a relative path with no `./` for the name of a volume.
    - type: bind
      source: ${FIRST_DATA:-./data}
      target: /first-data
      read_only: true
    - data:/data
    - models:/models

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:19092,CONTROLLER://:19093,HOST://:9092
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-broker-api-versions.sh", "--bootstrap-server", "kafka:19092"]
      interval: 15s
      timeout: 30s
      retries: 10

  topics:
    build: { context: ., target: worker }
    command: ["tripcast", "topics", "create"]
    environment: *settings
    depends_on:
      kafka: { condition: service_healthy }

  # Does nothing once a model is live, so that a restart never replaces the nightly one.
  train:
    <<: *trainer
    command:
      - sh
      - -ec
      - |
        test -e "$$TRIPCAST_MODELS/live.json" && exit
        cp -R --no-preserve=mode "$$FIRST_DATA/." "$$TRIPCAST_DATA"
        tripcast retrain

  worker:
    build: { context: ., target: worker }
    command: ["tripcast", "worker"]
    restart: unless-stopped
    stop_grace_period: 60s
    ports: ["127.0.0.1:8750-8757:8750"]
    volumes:
      - /state # Anonymous, so that each worker has its own.
      - models:/models:ro
    environment:
      <<: *settings
      TRIPCAST_STATE: /state
      TRIPCAST_HTTP__HOST: 0.0.0.0
      TRIPCAST_HTTP__PORT: "8750"
      TRIPCAST_HTTP__TOKEN: ${TRIPCAST_HTTP__TOKEN:?set it to a secret of 16 or more characters}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import os, urllib.request as r; r.urlopen(f"http://127.0.0.1:{os.environ['TRIPCAST_HTTP__PORT']}/ready")
      interval: 10s
      start_period: 120s
    depends_on:
      topics: { condition: service_completed_successfully }
      train: { condition: service_completed_successfully }

  # At 03:00 UTC: archive the topics, train, and publish unless the new model is worse.
  nightly:
    <<: *trainer
    restart: unless-stopped
    command:
      - sh
      - -c
      - |
        while sleep $$((86400 - ($$(date +%s) - 3 * 3600) % 86400)); do
          tripcast retrain --broker "$$TRIPCAST_BROKER"
        done
    depends_on:
      topics: { condition: service_completed_successfully }
      train: { condition: service_completed_successfully }

volumes:
  kafka:
  data:
  models:
