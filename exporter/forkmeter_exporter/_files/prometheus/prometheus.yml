# A whole configuration, or lines to add to yours. The ForkmeterCollectorDown alert relies on the job's name.
rule_files:
  - forkmeter-recording.yml
  - forkmeter-alerts.yml
  - forkmeter-objectives.yml
  - forkmeter-burn.yml

scrape_configs:
  - job_name: forkmeter
    scrape_interval: 15s
    # For true percentiles, add the next line from Prometheus 3.8 on, or else --enable-feature=native-histograms.
    # scrape_native_histograms: true
    static_configs:
      - targets: ["127.0.0.1:8719"]
