import asyncio

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO, TimeLimit
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from tests.apps.tasks import work

broker = RedisBroker(url=work.URL)
broker.add_middleware(Results(backend=RedisBackend(url=work.URL)))
broker.add_middleware(AsyncIO())
dramatiq.set_broker(broker)
next(each for each in broker.middleware if isinstance(each, TimeLimit)).manager.interval = 0.05

plain = dramatiq.actor(work.work, actor_name="work", max_retries=0, store_results=True)
limited = dramatiq.actor(
    work.fails_once, actor_name="limited", max_retries=1, min_backoff=1, store_results=True
)


@dramatiq.actor(max_retries=0)
def later():
    raise dramatiq.Retry


@dramatiq.actor
async def awaiting():
    await asyncio.sleep(0)
    with work.forkmeter.entry("awaited"):
        pass
