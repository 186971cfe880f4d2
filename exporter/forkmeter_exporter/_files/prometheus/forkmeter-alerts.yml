# The first alert needs forkmeter-recording.yml.
groups:
  - name: forkmeter-alerts
    rules:
      - alert: ForkmeterErrors
        # The second half keeps a handful of errors on a quiet resource from paging anyone.
        expr: >-
          resource:forkmeter_errors:rate5m / resource:forkmeter_calls:rate5m > 0.05
          and resource:forkmeter_errors:rate5m > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.resource }} fail in {{ $labels.application }}"

      - alert: ForkmeterStuckCall
        # Leave out resources that are meant to run long, such as streams, with resource!~"...".
        expr: max by (application, instance, resource) (forkmeter_oldest_call_age_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A call to {{ $labels.resource }} has run for {{ $value | humanizeDuration }}; see `forkmeter workers`"

      - alert: ForkmeterWorkersDyingInCalls
        # increase() misses a series whose very first call was abandoned, which the second half finds.
        expr: >-
          sum by (application, instance, resource) (
          increase(forkmeter_abandoned_total[10m]) > 0
          or ((forkmeter_abandoned_total > 0 unless last_over_time(forkmeter_abandoned_total[1h] offset 10m))
          and on (application, instance) forkmeter_series offset 10m))
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.application }} died inside {{ $labels.resource }}, as on a time-out"

      - alert: ForkmeterOverflow
        expr: increase(forkmeter_overflowed_calls_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.application }} counts calls under __overflow__; raise max_series or use fewer names"

      - alert: ForkmeterBreakerOpen
        expr: forkmeter_breaker_state > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The circuit breaker of {{ $labels.resource }} is open in {{ $labels.application }}"

      - alert: ForkmeterCollectorDown
        expr: up{job="forkmeter"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The collector at {{ $labels.instance }} does not answer; see `forkmeter doctor`"

      - alert: ForkmeterSegmentUnreadable
        expr: forkmeter_segment_readable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The collector cannot read {{ $labels.application }}; its /healthz says why"

      - alert: ForkmeterHistoryFailing
        expr: forkmeter_history_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "History cannot {{ $labels.job_name }} at {{ $labels.instance }}; its /healthz says why"
