"""`/metrics`.

metrics     every metric that is served: add one here
custom      the apps' own metrics, with clashes of names settled
family      a metric and its rows, in no format yet
exposition  Prometheus's text format and OpenMetrics
registry    the same families for a prometheus_client registry
"""
