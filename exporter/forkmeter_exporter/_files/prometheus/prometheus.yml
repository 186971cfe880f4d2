# A whole configuration, or lines to add to yours. The ForkmeterCollectorDown alert relies on the job's name.
rule_files:
  - forkmeter-recording.yml
  - forkmeter-alerts.yml

scrape_configs:
  - job_name: forkmeter
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8719"]
