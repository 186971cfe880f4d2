"""The page's static files by path, and what a browser may let them do."""

from pathlib import Path

_STATIC = Path(__file__).with_name("static")
_TYPES = {".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8"}

FILES = {"": (_STATIC / "index.html", "text/html; charset=utf-8")} | {
    f"page/{path.relative_to(_STATIC).as_posix()}": (path, _TYPES[path.suffix])
    for path in _STATIC.rglob("*")
    if path.suffix in _TYPES
}
POLICY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
