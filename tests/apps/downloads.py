"""An ASGI app that hands files to its server, and then goes on working for as long as the server lives."""

import asyncio
import os

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import FileResponse
from starlette.routing import Route


def download(request):
    """The headers are this file's, so that one that is missing looks as if it had just been deleted."""
    path = os.path.join(os.path.dirname(__file__), request.path_params["name"])
    return FileResponse(path, stat_result=os.stat(__file__), background=BackgroundTask(asyncio.sleep, 3600))


app = Starlette(routes=[Route("/{name}", download)])
