import os

import celery
from celery.exceptions import SoftTimeLimitExceeded

from tests.apps.tasks import work

app = celery.Celery("jobs", broker=work.URL, backend=work.URL)
app.conf.worker_pool_start_method = os.environ.get("START_METHOD", "fork")
if "BEAT" in os.environ:
    app.conf.beat_schedule = {"tick": {"task": "work", "args": ["tick"], "schedule": 0.1}}
if "BY_HAND" in os.environ:
    import forkmeter.celery

    forkmeter.celery.meter(app)


class Unique(celery.Task):
    """Like the libraries that drop a task which is already queued."""

    def apply_async(self, args=None, kwargs=None, **options):
        if options.get("retries") or work.store.set(f"queued-{args}", 1, nx=True):
            return super().apply_async(args, kwargs, **options)
        return None


@app.task(name="work")
def plain(what):
    return work.work(what)


@app.task(name="limited", base=Unique, autoretry_for=[ValueError], max_retries=1, default_retry_delay=0)
def limited(what):
    return work.fails_once(what)


@app.task(name="patient", autoretry_for=[SoftTimeLimitExceeded], max_retries=1, default_retry_delay=0)
def patient():
    work.work("hang")


@app.task(name="nesting")
def nesting(depth):
    return nesting(depth - 1) if depth else [plain("direct"), plain.apply(["eager"]).result]
