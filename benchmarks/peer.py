"""prometheus_client's multiprocess mode."""

import os

import prometheus_client

from benchmarks import work

assert os.environ.get("PROMETHEUS_MULTIPROC_DIR"), "run this through `python -m benchmarks`"

NAME = "multiprocess mode"
NAMES = work.client_names(prometheus_client, None, multiprocess_mode="livesum")
