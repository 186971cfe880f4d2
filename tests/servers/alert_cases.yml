# For `promtool test rules`. Each alert has a time at which it is quiet, and one at which it fires for one
# series and not for a near miss.
rule_files: [forkmeter-recording.yml, forkmeter-alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'forkmeter_calls_total{application="shop",resource="bad",response_code="200"}', values: 0+540x30}
      - {series: 'forkmeter_calls_total{application="shop",resource="bad",response_code="500"}', values: 0+60x30}
      - {series: 'forkmeter_errors_total{application="shop",resource="bad"}', values: 0+60x30}
      - {series: 'forkmeter_calls_total{application="shop",resource="fine"}', values: 0+600x30}
      - {series: 'forkmeter_errors_total{application="shop",resource="fine"}', values: 0+24x30}
      - {series: 'forkmeter_calls_total{application="shop",resource="rare"}', values: 0+1x30}
      - {series: 'forkmeter_errors_total{application="shop",resource="rare"}', values: 0+1x30}
      - {series: 'forkmeter_abandoned_total{application="shop",resource="fine"}', values: 0+3x30}
      - {series: 'forkmeter_abandoned_total{application="shop",resource="killed"}', values: 0+6x30}
      - {series: 'forkmeter_blocked_total{application="shop",resource="bad"}', values: 0+120x30}
      - {series: 'forkmeter_call_duration_seconds_bucket{application="shop",resource="bad",le="2"}', values: 0+60x30}
      - {series: 'forkmeter_call_duration_seconds_bucket{application="shop",resource="bad",le="+Inf"}', values: 0+60x30}
    promql_expr_test:
      - expr: resource:forkmeter_blocked:rate5m * resource:forkmeter_call_duration_seconds:p99_5m
        eval_time: 20m
        exp_samples: [{labels: '{application="shop",resource="bad"}', value: 3.96}]
    alert_rule_test:
      - {alertname: ForkmeterErrors, eval_time: 3m}
      - alertname: ForkmeterErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, application: shop, resource: bad}
            exp_annotations: {summary: 10% of calls to bad fail in shop}
          - exp_labels: {severity: critical, application: shop, resource: killed}
            exp_annotations: {summary: 100% of calls to killed fail in shop}

  - interval: 1m
    input_series:
      - {series: 'forkmeter_queue_duration_seconds_bucket{application="queued",instance="a",le="0.5"}', values: 0+90x20}
      - {series: 'forkmeter_queue_duration_seconds_bucket{application="queued",instance="a",le="1.0"}', values: 0+100x20}
      - {series: 'forkmeter_queue_duration_seconds_bucket{application="queued",instance="a",le="+Inf"}', values: 0+100x20}
      - {series: 'forkmeter_queue_duration_seconds_bucket{application="fine",instance="a",le="0.5"}', values: 0+96x20}
      - {series: 'forkmeter_queue_duration_seconds_bucket{application="fine",instance="a",le="+Inf"}', values: 0+100x20}
      - {series: 'forkmeter_listen_backlog{application="full",instance="a",socket="s"}', values: 9x20}
      - {series: 'forkmeter_workers{application="full",instance="a"}', values: 4x20}
      - {series: 'forkmeter_listen_backlog{application="fine",instance="a",socket="s"}', values: 8x20}
      - {series: 'forkmeter_workers{application="fine",instance="a"}', values: 4x20}
    alert_rule_test:
      - {alertname: ForkmeterSaturated, eval_time: 4m}
      - alertname: ForkmeterSaturated
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, application: full, instance: a}
            exp_annotations: {summary: Requests to full wait for a worker at a}
          - exp_labels: {severity: warning, application: queued, instance: a}
            exp_annotations: {summary: Requests to queued wait for a worker at a}

  - interval: 1m
    input_series:
      - {series: 'forkmeter_oldest_call_age_seconds{resource="stuck"}', values: 0+60x10}
      - {series: 'forkmeter_oldest_call_age_seconds{resource="slow"}', values: 50+0x10}
    alert_rule_test:
      - {alertname: ForkmeterStuckCall, eval_time: 1m}
      - alertname: ForkmeterStuckCall
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, resource: stuck}
            exp_annotations: {summary: "A call to stuck has run for 5m 0s; see `forkmeter workers`"}

  - interval: 1m
    input_series:
      - {series: 'forkmeter_series{application="shop"}', values: 9+0x60}
      - {series: 'forkmeter_abandoned_total{application="shop",resource="again"}', values: 2+0x20 3+0x40}
      - {series: 'forkmeter_abandoned_total{application="shop",resource="first"}', values: _x20 1+0x40}
      - {series: 'forkmeter_abandoned_total{application="shop",resource="long ago"}', values: 5+0x60}
      - {series: 'forkmeter_abandoned_total{application="shop",resource="back"}', values: 0+0x5 stale _x14 1+0x40}
      - {series: 'forkmeter_abandoned_total{application="shop",resource="back well"}', values: 4+0x5 stale _x14 0+0x40}
    alert_rule_test:
      - {alertname: ForkmeterWorkersDyingInCalls, eval_time: 5m}
      - alertname: ForkmeterWorkersDyingInCalls
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, application: shop, resource: again}
            exp_annotations: {summary: "Workers of shop died inside again, as on a time-out"}
          - exp_labels: {severity: warning, application: shop, resource: back}
            exp_annotations: {summary: "Workers of shop died inside back, as on a time-out"}
          - exp_labels: {severity: warning, application: shop, resource: first}
            exp_annotations: {summary: "Workers of shop died inside first, as on a time-out"}

  - interval: 1m
    input_series:
      - {series: 'forkmeter_degraded{application="shop",reason="series_overflow"}', values: 0+0x10 1+0x20}
      - {series: 'forkmeter_degraded{application="mended",reason="series_overflow"}', values: 1+0x5 0+0x25}
      - {series: 'forkmeter_degraded{application="shop",reason="rule_not_enforced"}', values: 0+0x15 1+0x4 0+0x10}
      - {series: 'forkmeter_degraded{application="shop",reason="too_many_workers"}', values: 0+0x19 1 0+0x10}
      - {series: 'forkmeter_degraded{application="shop",reason="mixed_releases"}', values: 1+0x30}
      - {series: 'forkmeter_degraded{application="deploying",reason="mixed_releases"}', values: 0+0x10 1+0x20}
      - {series: 'forkmeter_breaker_state{application="shop",resource="pay"}', values: 0+0x10 1+0x8 2 1+0x10}
      - {series: 'forkmeter_breaker_state{application="shop",resource="blip"}', values: 0+0x19 1 0+0x10}
      - {series: 'up{job="forkmeter",instance="web1"}', values: 1+0x10 0+0x20}
      - {series: 'up{job="forkmeter",instance="restarted"}', values: 1+0x19 0 1+0x10}
      - {series: 'up{job="other",instance="web1"}', values: 0+0x30}
      - {series: 'forkmeter_segment_readable{application="shop"}', values: 1+0x10 0+0x20}
      - {series: 'forkmeter_history_up{job_name="index",instance="web1"}', values: 1+0x10 0+0x20}
    alert_rule_test:
      - {alertname: ForkmeterOverflow, eval_time: 10m}
      - {alertname: ForkmeterDegraded, eval_time: 10m}
      - {alertname: ForkmeterUpgradeUnfinished, eval_time: 10m}
      - {alertname: ForkmeterBreakerOpen, eval_time: 10m}
      - {alertname: ForkmeterCollectorDown, eval_time: 10m}
      - {alertname: ForkmeterSegmentUnreadable, eval_time: 10m}
      - {alertname: ForkmeterHistoryFailing, eval_time: 10m}
      - alertname: ForkmeterOverflow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, application: shop}
            exp_annotations: {summary: "shop counts calls under __overflow__; raise max_series or use fewer names"}
      - alertname: ForkmeterDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, application: shop, reason: rule_not_enforced}
            exp_annotations: {summary: "shop is degraded by rule_not_enforced; `forkmeter doctor` has the cure"}
      - alertname: ForkmeterUpgradeUnfinished
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, application: shop, reason: mixed_releases}
            exp_annotations: {summary: "shop has workers of two releases, so up to twice each limit passes"}
      - alertname: ForkmeterBreakerOpen
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, application: shop, resource: pay}
            exp_annotations: {summary: The circuit breaker of pay is open in shop}
      - alertname: ForkmeterCollectorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: forkmeter, instance: web1}
            exp_annotations: {summary: "The collector at web1 does not answer; see `forkmeter doctor`"}
      - alertname: ForkmeterSegmentUnreadable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, application: shop}
            exp_annotations: {summary: "The collector cannot read shop; its /healthz says why"}
      - alertname: ForkmeterHistoryFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job_name: index, instance: web1}
            exp_annotations: {summary: "History cannot index at web1; its /healthz says why"}

  - interval: 1m
    input_series:
      - {series: 'forkmeter_down{application="shop",instance="web1"}', values: 0x9 1x10}
      - {series: 'forkmeter_down{application="restarted",instance="web1"}', values: 0x11 1 0x8}
      - {series: 'forkmeter_down{application="script",instance="web1"}', values: 0x20}
      - {series: 'forkmeter_workers{application="script",instance="web1"}', values: 0x20}
    alert_rule_test:
      - {alertname: ForkmeterAppDown, eval_time: 10m}
      - alertname: ForkmeterAppDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, application: shop, instance: web1}
            exp_annotations: {summary: shop has no live worker at web1}
