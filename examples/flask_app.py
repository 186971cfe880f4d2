"""FORKMETER_APP=shop gunicorn --workers 4 examples.flask_app:app"""

from flask import Flask

import forkmeter
from forkmeter.flask import Forkmeter

app = Flask(__name__)
Forkmeter(app, origin_header="X-Caller", exclude=["/healthz"])


@app.get("/orders/<int:id>")
def order(id: int) -> dict[str, int]:
    with forkmeter.entry("db.query"):
        return {"id": id}
