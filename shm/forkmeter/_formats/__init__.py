"""What the collector and an app's own `/metrics` share of the way out. The rows are the C core's tables.

family.py  a metric and its rows, in no format yet
names.py   names that a format cannot have as they are
text.py    Prometheus's text format and OpenMetrics
"""
