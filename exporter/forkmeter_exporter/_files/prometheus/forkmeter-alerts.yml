# The first alert needs forkmeter-recording.yml.
groups:
  - name: forkmeter-alerts
    rules:
      - alert: ForkmeterErrors
        # An abandoned call has failed too. The last line keeps a handful on a quiet resource from paging anyone.
        expr: >-
          sum by (application, resource) ({__name__=~"resource:forkmeter_(errors|abandoned):rate5m"})
          / sum by (application, resource) ({__name__=~"resource:forkmeter_(calls|abandoned):rate5m"}) > 0.05
          and sum by (application, resource) ({__name__=~"resource:forkmeter_(errors|abandoned):rate5m"}) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.resource }} fail in {{ $labels.application }}"

      - alert: ForkmeterAppDown
        # It fires for each host. `forkmeter reset` ends it for an app that is gone for good.
        expr: forkmeter_down == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.application }} has no live worker at {{ $labels.instance }}"

      - alert: ForkmeterSaturated
        # Requests are seen to wait. Utilisation would not do: a threaded or async worker is busy with one request.
        expr: >-
          (histogram_quantile(0.95, sum by (application, instance) (rate(forkmeter_queue_duration_seconds[5m])))
          or histogram_quantile(0.95,
          sum by (application, instance, le) (rate(forkmeter_queue_duration_seconds_bucket[5m])))) > 0.5
          or sum by (application, instance) (avg_over_time(forkmeter_listen_backlog[2m]))
          > 2 * (max by (application, instance) (forkmeter_workers) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.application }} wait for a worker at {{ $labels.instance }}"

      - alert: ForkmeterStuckCall
        # Leave out resources that are meant to run long, such as streams, with resource!~"...".
        expr: max by (application, instance, resource) (forkmeter_oldest_call_age_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A call to {{ $labels.resource }} has run for {{ $value | humanizeDuration }}; see `forkmeter workers`"

      - alert: ForkmeterWorkersDyingInCalls
        # increase() misses a series whose first call was abandoned, be it new or back from retirement.
        # The second half finds those.
        expr: >-
          sum by (application, instance, resource) (
          increase(forkmeter_abandoned_total[10m]) > 0
          or ((forkmeter_abandoned_total > 0
          unless forkmeter_abandoned_total == last_over_time(forkmeter_abandoned_total[1h] offset 10m))
          and on (application, instance) forkmeter_series offset 10m))
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.application }} died inside {{ $labels.resource }}, as on a time-out"

      - alert: ForkmeterOverflow
        expr: max without (reason) (forkmeter_degraded{reason="series_overflow"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.application }} counts calls under __overflow__; raise max_series or use fewer names"

      - alert: ForkmeterDegraded
        # The two reasons left out have alerts of their own. A single event shows for five minutes.
        expr: forkmeter_degraded{reason!~"series_overflow|mixed_releases"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.application }} is degraded by {{ $labels.reason }}; `forkmeter doctor` has the cure"

      - alert: ForkmeterUpgradeUnfinished
        expr: forkmeter_degraded{reason="mixed_releases"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.application }} has workers of two releases, so up to twice each limit passes"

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
