"""An app's own metrics in shared memory. Only `client` imports prometheus_client.

storage.py   the stored format
folding.py   how the processes' values add up to a metric's rows
families.py  all of an app's metrics, and which definitions of one name are served
stored.py    a metric that writes to the segment
values.py    its numbers, as prometheus_client's methods expect to find them
totals.py    what a worker reads back
asking.py    whether whoever collects is to see totals, or each object's own values
client/      the stand-in for prometheus_client
"""
