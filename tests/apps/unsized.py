"""A Flask app that answers with files whose length it does not tell."""

import io
import tempfile

import flask

app = flask.Flask(__name__)


@app.get("/<kind>")
def download(kind):
    file = tempfile.NamedTemporaryFile() if kind == "disk" else io.BufferedRandom(io.BytesIO())  # noqa: SIM115
    file.write(b"x" * 50_100)
    file.seek(100)
    return flask.send_file(file, "text/plain")
