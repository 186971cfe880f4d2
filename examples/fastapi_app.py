"""FORKMETER_APP=shop uvicorn --workers 4 examples.fastapi_app:app"""

from fastapi import FastAPI

import forkmeter
from forkmeter.asgi import Middleware

app = FastAPI()
app.add_middleware(Middleware, origin_header="X-Caller", exclude=["/healthz"])


@app.get("/orders/{id}")
async def order(id: int) -> dict[str, int]:
    with forkmeter.entry("db.query"):
        return {"id": id}
