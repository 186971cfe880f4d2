"""How an HTTP request is named when the app has not named it."""

from typing import Any

from forkmeter._auto import crowds
from forkmeter._web import conventions

_USUAL_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_METHODS = conventions.known_methods()


def arguments(method: str, scheme: str, host: str, port: int | None) -> dict[str, Any]:
    """For the call's entry. It is detached, since a streamed answer can outlive the code that asked."""
    host = host.rpartition("@")[2].lower().strip("[]").removesuffix(".")
    server = f"[{host}]" if ":" in host else host
    if port and port != _USUAL_PORTS.get(scheme):
        server += f":{port}"
    return {
        "resource": crowds.resource("http", server),
        "request_code": _METHODS.get(method, conventions.OTHER_METHOD),
        "detached": True,
    }
