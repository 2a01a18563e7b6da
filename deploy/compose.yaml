# ./make-secrets && docker compose up -d
# Every port is published on loopback. To take calls from elsewhere, publish that one, and add the peer to STREAMSV_ALLOW.
name: streamsv

services:
  streamsv:
    build: {context: .., dockerfile: deploy/Dockerfile}
    env_file: secrets/streamsv.env
    environment:
      STREAMSV_SOURCE: audiosocket=0.0.0.0:9092,stream=0.0.0.0:9096
      STREAMSV_ALLOW: 172.30.92.1  # this machine
      STREAMSV_HTTP: 0.0.0.0:8080
      STREAMSV_WORKERS: 2
      STREAMSV_DRAIN_SECONDS: 600
      STREAMSV_RETENTION_DAYS: 1095
    secrets: [broker.pem]
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9096:9096", "127.0.0.1:8080:8080"]
    volumes: [outbox:/data]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    ulimits: {nofile: 65536, core: 0}
    stop_grace_period: 620s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  mosquitto:
    image: eclipse-mosquitto:2
    command:
      - sh
      - -ec
      - |
        mkdir -p /run/mosquitto
        install -m 600 /run/secrets/broker.* /mosquitto.acl /run/mosquitto
        mosquitto_passwd -U /run/mosquitto/broker.passwords
        chown -R mosquitto:mosquitto /run/mosquitto
        exec mosquitto -c /mosquitto.conf
    secrets: [broker.pem, broker.key, broker.passwords]
    ports: ["127.0.0.1:8883:8883"]
    volumes: [./mosquitto.conf:/mosquitto.conf:ro, ./mosquitto.acl:/mosquitto.acl:ro, broker:/mosquitto/data]
    restart: unless-stopped

  postgres:
    image: postgres:17
    env_file: secrets/postgres.env
    environment: {POSTGRES_USER: streamsv}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck: {test: pg_isready -h 127.0.0.1 -U streamsv, interval: 2s, retries: 30}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    env_file: secrets/grafana.env
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/streamsv.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/streamsv.yml:ro
      - ./grafana/dashboard.json:/etc/dashboards/streamsv.json:ro
    restart: unless-stopped

networks:
  default:
    ipam: {config: [{subnet: 172.30.92.0/24}]}

secrets:
  broker.pem: {file: secrets/broker.pem}
  broker.key: {file: secrets/broker.key}
  broker.passwords: {file: secrets/broker.passwords}

volumes: {outbox: {}, broker: {}, database: {}, metrics: {}}
