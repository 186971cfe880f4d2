groups:
  - name: forkmeter-recording
    rules:
      - record: resource:forkmeter_calls:rate5m
        expr: sum by (application, resource) (rate(forkmeter_calls_total[5m]))
      - record: resource:forkmeter_errors:rate5m
        expr: sum by (application, resource) (rate(forkmeter_errors_total[5m]))
      - record: resource:forkmeter_abandoned:rate5m
        expr: sum by (application, resource) (rate(forkmeter_abandoned_total[5m]))
      - record: resource:forkmeter_blocked:rate5m
        expr: sum by (application, resource) (rate(forkmeter_blocked_total[5m]))
      - record: resource:forkmeter_call_duration_seconds:p99_5m
        # From native histograms where there are any.
        expr: >-
          histogram_quantile(0.99, sum by (application, resource) (rate(forkmeter_call_duration_seconds[5m])))
          or histogram_quantile(0.99,
          sum by (application, resource, le) (rate(forkmeter_call_duration_seconds_bucket[5m])))
