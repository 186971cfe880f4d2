"""What the tasks of every library do, on the Redis that $REDIS_URL names."""

import os
import signal
import time

import redis

import forkmeter

URL = os.environ["REDIS_URL"]
store = redis.Redis.from_url(URL)


def work(what):
    with forkmeter.entry("inner"):
        if what == "fail":
            raise ValueError(what)
        if what == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        while what == "hang":
            time.sleep(0.01)
    store.rpush("done", what)
    return what


def fails_once(what):
    if store.set(f"tried-{what}", 1, nx=True):
        raise ValueError(what)
    return work(what)


class Report:
    def render(self):
        return work("report")
