"""An ASGI app with a lifespan, a WebSocket and an endless stream."""

import asyncio
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route, WebSocketRoute

from forkmeter.asgi import Middleware


@asynccontextmanager
async def lifespan(app):
    yield {"greeting": "started"}


async def greet(websocket):
    await websocket.accept()
    await websocket.send_text(websocket.state.greeting)
    await websocket.close()


async def ticks():
    while True:
        yield await asyncio.sleep(0.01, b"tick")


routes = [WebSocketRoute("/socket", greet), Route("/forever", lambda request: StreamingResponse(ticks()))]
app = Middleware(Starlette(routes=routes, lifespan=lifespan))
