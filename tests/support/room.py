"""What a segment says of its own room."""

import os

from forkmeter import _native
from forkmeter._segment import files

_TROUBLES = {getattr(_native, name): name[8:].lower() for name in dir(_native) if name.startswith("TROUBLE_")}


def troubles(app):
    """The names of those that it has ever had."""
    noted = files.map_for_reading(app).troubles()
    return {name for number, name in _TROUBLES.items() if noted[number][1]}


def mebibytes(app):
    return os.stat(files.path_of(app)).st_blocks / 2048
