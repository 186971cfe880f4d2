# An app, a collector in a container of its own, Prometheus and Grafana:
#   docker compose --file deploy/compose/compose.yaml up --build
name: shop

x-built: &built
  build: {context: ../.., dockerfile: deploy/Dockerfile}

x-shm: &shm
  type: volume
  source: shm
  target: /dev/shm
  # Or Docker could give the volume the owner and mode of the image's /dev/shm.
  volume: {nocopy: true}

x-after-files: &after-files
  depends_on:
    files: {condition: service_completed_successfully}

services:
  shop:
    <<: *built
    command: [forkmeter, run, --app, shop, --, gunicorn, --workers, "4", --bind, "0.0.0.0:8000", "shop:app"]
    restart: unless-stopped
    ports: ["127.0.0.1:8000:8000"]
    volumes: [*shm]

  collector:
    <<: *built
    command: [forkmeter, collect, --listen, "0.0.0.0:8719"]
    restart: unless-stopped
    ports: ["127.0.0.1:8719:8719"]
    volumes: [*shm]

  # Writes the rules and the dashboard of the image's own release, and ends.
  files:
    <<: *built
    command: [forkmeter, files, --force, /monitoring]
    user: "0"
    network_mode: none
    volumes:
      - rules:/monitoring/prometheus
      - dashboard:/monitoring/grafana

  prometheus:
    <<: *after-files
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=native-histograms
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - rules:/etc/prometheus/forkmeter:ro
      - prometheus:/prometheus

  grafana:
    <<: *after-files
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      # Grafana takes the provisioning file from the first, and the dashboard from the second.
      - dashboard:/etc/grafana/provisioning/dashboards:ro
      - dashboard:/var/lib/grafana/dashboards/forkmeter:ro
      - grafana:/var/lib/grafana

volumes:
  # It lasts for as long as either container runs.
  shm:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=128m,mode=1777"}
  rules:
  dashboard:
  prometheus:
  grafana:
