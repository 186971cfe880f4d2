"""An awaitable, an async iterator and an observable, each counted once per subscription.

FORKMETER_APP=streams python -m examples.streams && forkmeter tree --app streams
"""

import asyncio
from collections.abc import AsyncIterator

import reactivex

import forkmeter.aio
import forkmeter.rx


async def prices() -> AsyncIterator[int]:
    for price in (3, 4):
        yield await forkmeter.aio.metered("price.fetch", asyncio.sleep(0.01, price))


async def main() -> None:
    async with forkmeter.aio.entry("basket"):
        print(sum([price async for price in forkmeter.aio.metered("prices", prices())]))
        reactivex.of("thank you").pipe(forkmeter.rx.metered("notify")).subscribe(print)


if __name__ == "__main__":
    asyncio.run(main())
