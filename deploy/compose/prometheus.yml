rule_files:
  - forkmeter/forkmeter-recording.yml
  - forkmeter/forkmeter-alerts.yml
  - forkmeter/forkmeter-objectives.yml
  - forkmeter/forkmeter-burn.yml

scrape_configs:
  - job_name: forkmeter
    scrape_interval: 15s
    static_configs:
      - targets: ["collector:8719"]
