"""A process that starts victims, one at a time. `nursery.c` tells how it can start thousands a second."""

import ctypes
import mmap
import os
import struct
import tempfile
from functools import cache, partial
from pathlib import Path

from tests.support.tools import compile_c

_REPORT = struct.Struct("2i")


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        sources, built = Path(__file__).parent.glob("*.c"), f"{folder}/kills.so"
        compile_c("-O2", "-shared", "-fPIC", "-Wl,-z,now", "-o", built, *sources)
        return ctypes.PyDLL(built)


class Sweeps:
    """`sweeps.c`, for the segment at that path."""

    def __init__(self, path):
        size = ctypes.c_size_t.in_dll(_library(), "header_size").value
        with open(path, "r+b") as file:
            header = (ctypes.c_char * size).from_buffer(mmap.mmap(file.fileno(), size))
        self.sweeper = partial(_library().sweeper, header)
        self.ask_for_a_retiring = partial(_library().ask_for_a_retiring, header)


class Nursery:
    """Each victim calls `life` in the state that this process has now. All of them die with this process."""

    def __init__(self, life, lends_memory):
        serve, (orders, self._orders), (self._reports, reports) = _library().serve, os.pipe(), os.pipe()
        if not os.fork():
            serve(ctypes.pythonapi.PyObject_CallNoArgs, ctypes.py_object(life), orders, reports, lends_memory)
        os.close(orders)
        os.close(reports)

    def start(self):
        os.write(self._orders, b".")

    def wait(self):
        """The victim's PID and status, once it has stopped or ended."""
        return _REPORT.unpack(os.read(self._reports, _REPORT.size))
