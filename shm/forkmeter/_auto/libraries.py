"""From a library's module to the module of this package that meters it.

The hook calls our module's `meter(module)` each time the library's module has been run, so again after a reload.
The library's package may then still be half imported. Like hook.py, this file imports nothing of ours.
"""

from __future__ import annotations  # for Python 3.8, which loads this file too

# What an app calls.
DEPENDENCIES: dict[str, str] = {
    # SQL databases
    "aiosqlite.core": "aiosqlite",
    "asyncpg": "asyncpg",
    "MySQLdb.connections": "mysqlclient",
    "psycopg": "psycopg",
    "psycopg2": "psycopg2",
    "pymysql.connections": "pymysql",
    "sqlite3": "sqlite3",
    # Redis, MongoDB and HTTP clients
    "aiohttp.client": "aiohttp",
    "botocore.exceptions": "urllib3",
    "httpx": "httpx",
    "httpx2": "httpx",
    "pymongo": "pymongo",
    "redis.asyncio.client": "redis",
    "redis.asyncio.cluster": "redis",
    "redis.client": "redis",
    "redis.cluster": "redis",
    "urllib3.connectionpool": "urllib3",
    # What it calls them through
    "concurrent.futures.thread": "threads",
}

LIBRARIES: dict[str, str] = {
    **DEPENDENCIES,
    # Web frameworks
    "connexion.middleware.main": "connexion",
    "django.core.handlers.base": "django",
    "falcon.app": "falcon",
    "falcon.asgi.app": "falcon",
    "fastapi.applications": "starlette",
    "flask": "flask",
    "litestar.app": "litestar",
    "quart.app": "quart",
    "starlette.applications": "starlette",
    # Task queues
    "celery.worker": "celery",
    "dramatiq.worker": "dramatiq",
    "rq.worker": "rq",
    # Metrics
    "prometheus_client": "prometheus",
    "prometheus_client.multiprocess": "prometheus",
    "prometheus_client.values": "prometheus",
}
