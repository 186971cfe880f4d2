"""`/metrics`. A family and the text formats are in `forkmeter._formats`, since an app's own `/metrics` has them too.

metrics     every metric that is served: add one here
custom      the apps' own metrics, with clashes of names settled
exposition  which format a scraper gets
protobuf    Prometheus's protobuf format
messages    the fields of any protobuf message
registry    the same families for a prometheus_client registry
"""
