"""Pushing the metrics to an OpenTelemetry receiver, as OTLP over HTTP.

settings  the flags, and OpenTelemetry's own variables
requests  families as requests; `tables/otlp.c` writes the points
pusher    sending them, and trying again
"""
