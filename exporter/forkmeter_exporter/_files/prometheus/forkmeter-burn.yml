# Alerts on how fast each app spends its budget, which is the share of requests that may miss an objective.
# The objectives are set in forkmeter-objectives.yml.
groups:
  - name: forkmeter-burn
    rules:
      # `or` would drop one of two series that have the same labels, so the abandoned ones get another.
      - record: resource:forkmeter_objective_requests:rate5m
        labels: {objective: availability}
        expr: >-
          sum by (application, resource) (rate(forkmeter_calls_total{inbound="true"}[5m])
          or label_replace(rate(forkmeter_abandoned_total{inbound="true"}[5m]), "end", "abandoned", "", ""))
      - record: resource:forkmeter_objective_misses:rate5m
        labels: {objective: availability}
        expr: >-
          sum by (application, resource) (rate(forkmeter_errors_total{inbound="true"}[5m])
          or label_replace(rate(forkmeter_abandoned_total{inbound="true"}[5m]), "end", "abandoned", "", ""))

      # Native histograms where there are any, or else classic ones, where a bound of 1 is labelled le="1.0".
      - record: resource:forkmeter_objective_requests:rate5m
        labels: {objective: latency}
        expr: >-
          sum by (application, resource) (histogram_count(rate(forkmeter_call_duration_seconds{inbound="true"}[5m]))
          or rate(forkmeter_call_duration_seconds_count{inbound="true"}[5m]))
      - record: resource:forkmeter_objective_misses:rate5m
        labels: {objective: latency}
        expr: >-
          sum by (application, resource) (
          (histogram_count(rate(forkmeter_call_duration_seconds{inbound="true"}[5m])) > 0)
          * (histogram_fraction(scalar(forkmeter:objective:seconds), +Inf,
          rate(forkmeter_call_duration_seconds{inbound="true"}[5m])) >= 0)
          or histogram_count(rate(forkmeter_call_duration_seconds{inbound="true"}[5m])) == 0
          or rate(forkmeter_call_duration_seconds_count{inbound="true"}[5m])
          - ignoring (le) (rate(forkmeter_call_duration_seconds_bucket{inbound="true"}[5m])
          and on (le) label_replace(count_values("le", forkmeter:objective:seconds), "le", "$1.0", "le", "([0-9]+)")))

      - record: application:forkmeter_objective_requests:rate5m
        expr: >-
          sum by (application, objective) (resource:forkmeter_objective_requests:rate5m
          unless on (objective, application, resource) forkmeter:objective:exempt
          unless on (objective, application) forkmeter:objective:exempt{resource=""})
      - record: application:forkmeter_objective_misses:rate5m
        expr: >-
          sum by (application, objective) (resource:forkmeter_objective_misses:rate5m
          unless on (objective, application, resource) forkmeter:objective:exempt
          unless on (objective, application) forkmeter:objective:exempt{resource=""})

      # At a burn rate of 1, the budget is spent exactly. Each request weighs the same, in busy hours and in quiet ones.
      - record: application:forkmeter_burn:rate5m
        expr: >-
          application:forkmeter_objective_misses:rate5m
          / (application:forkmeter_objective_requests:rate5m > 0)
          / on (objective) group_left () (1 - forkmeter:objective:share)
      - record: application:forkmeter_burn:rate30m
        expr: >-
          sum_over_time(application:forkmeter_objective_misses:rate5m[30m])
          / (sum_over_time(application:forkmeter_objective_requests:rate5m[30m]) > 0)
          / on (objective) group_left () (1 - forkmeter:objective:share)
      - record: application:forkmeter_burn:rate1h
        expr: >-
          sum_over_time(application:forkmeter_objective_misses:rate5m[1h])
          / (sum_over_time(application:forkmeter_objective_requests:rate5m[1h]) > 0)
          / on (objective) group_left () (1 - forkmeter:objective:share)
      - record: application:forkmeter_burn:rate6h
        expr: >-
          sum_over_time(application:forkmeter_objective_misses:rate5m[6h])
          / (sum_over_time(application:forkmeter_objective_requests:rate5m[6h]) > 0)
          / on (objective) group_left () (1 - forkmeter:objective:share)
      - record: application:forkmeter_burn:rate3d
        expr: >-
          sum_over_time(application:forkmeter_objective_misses:rate5m[3d])
          / (sum_over_time(application:forkmeter_objective_requests:rate5m[3d]) > 0)
          / on (objective) group_left () (1 - forkmeter:objective:share)

      # The long window shows that it matters, and the short one that it goes on. The last line of each alert keeps
      # a handful of misses in a quiet app from waking anyone.
      - alert: ForkmeterBudgetBurningFast
        expr: >-
          (application:forkmeter_burn:rate1h > 14.4 and application:forkmeter_burn:rate5m > 14.4
          or application:forkmeter_burn:rate6h > 6 and application:forkmeter_burn:rate30m > 6)
          and avg_over_time(application:forkmeter_objective_misses:rate5m[6h]) * 6 * 3600 > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.application }} spends its {{ $labels.objective }} budget {{ printf "%.1f" $value }} times too fast'

      - alert: ForkmeterBudgetBurningSlowly
        expr: >-
          application:forkmeter_burn:rate3d > 1 and application:forkmeter_burn:rate6h > 1
          and avg_over_time(application:forkmeter_objective_misses:rate5m[6h]) * 6 * 3600 > 10
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.application }} spends its {{ $labels.objective }} budget {{ printf "%.1f" $value }} times too fast'

      - alert: ForkmeterObjectiveUnmeasured
        expr: application:forkmeter_objective_requests:rate5m > 0 unless application:forkmeter_burn:rate5m
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.objective }} of {{ $labels.application }} is not measured; see forkmeter-objectives.yml"
