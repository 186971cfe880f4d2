"""The page's static files by path, and what a browser may let them do."""

from pathlib import Path

_HERE = Path(__file__).parent
FILES = {
    "": (_HERE / "index.html", "text/html; charset=utf-8"),
    "page/page.css": (_HERE / "page.css", "text/css; charset=utf-8"),
    "page/page.js": (_HERE / "page.js", "text/javascript; charset=utf-8"),
}
POLICY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
