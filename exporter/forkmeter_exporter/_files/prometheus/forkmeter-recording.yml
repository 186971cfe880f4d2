groups:
  - name: forkmeter-recording
    rules:
      - record: resource:forkmeter_calls:rate5m
        expr: sum by (application, resource) (rate(forkmeter_calls_total[5m]))
      - record: resource:forkmeter_errors:rate5m
        expr: sum by (application, resource) (rate(forkmeter_errors_total[5m]))
      - record: resource:forkmeter_blocked:rate5m
        expr: sum by (application, resource) (rate(forkmeter_blocked_total[5m]))
      - record: resource:forkmeter_call_duration_seconds:p99_5m
        expr: >-
          histogram_quantile(0.99,
          sum by (application, resource, le) (rate(forkmeter_call_duration_seconds_bucket[5m])))
