"""Which sockets the workers listen on.

The kernel shows any user the queue of every socket, but not whose it is. So each worker leaves its sockets' inodes in
the segment, as gauges that end with it: one under each of the keys 0, 1, 2 and so on, and one for its network
namespace. The family also has a text, which outlives the workers, if they made themselves known before any request.
"""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from forkmeter import _native
from forkmeter._segment import files
from forkmeter._segment.interface import SampleRow

DESCRIPTOR = b"listeners"  # not a definition, so it is neither served nor carried over
_NETWORK = b"network"
_MOST = 64  # of one worker

_gauges: dict[bytes, "_native.Metric"] = {}


class Listening(NamedTuple):
    networks: Mapping[int, int]  # the inode of each live worker's socket, and that of its namespace or 0
    has_enlisted: bool  # whether the app's workers, live or not, are known from their start


def own_network() -> int:
    try:
        return os.stat("/proc/self/ns/net").st_ino
    except OSError as error:
        files.reraise_unless_from_the_system(error)
        return 0


def _own_inodes() -> Iterator[int]:
    try:
        fds = list(map(int, os.listdir("/proc/self/fd")))
    except OSError as error:
        files.reraise_unless_from_the_system(error)
        return
    for fd in filter(_native.is_listening, fds):
        with suppress(OSError):  # another thread has closed it
            if stat.S_ISSOCK((file := os.fstat(fd)).st_mode):
                yield file.st_ino


def _gauge(key: bytes) -> "_native.Metric":
    if key not in _gauges:
        gauge = _native.Metric()
        gauge._describe(
            DESCRIPTOR, key, b"overflow", _native.SHARING_EACH, _native.GAUGE_CELLS, True, True, ()
        )
        _gauges[key] = gauge
    return _gauges[key]


def tell(*, is_enlisted: bool) -> None:
    if is_enlisted:
        _gauge(_NETWORK)._write_text(b"", 0, b"enlisted")
    if inodes := sorted(set(_own_inodes()))[:_MOST]:
        values = {_NETWORK: own_network()} | {b"%d" % at: inode for at, inode in enumerate(inodes)}
        for key, value in (dict.fromkeys(_gauges, 0) | values).items():
            _gauge(key)._change(0, value, False)


def read(families: Mapping[bytes, Sequence[SampleRow]]) -> Listening:
    rows = families.get(DESCRIPTOR, ())
    live = {
        (key, lane): int(cells[_native.GAUGE_SHOWN])
        for key, lane, _, is_alive, cells, *_ in rows
        if is_alive and len(cells) == _native.GAUGE_CELLS and 0 < cells[_native.GAUGE_SHOWN] < 2**53
    }
    networks = {inode: live.get((_NETWORK, lane), 0) for (key, lane), inode in live.items() if key.isdigit()}
    return Listening(networks, any(not key for key, *_ in rows))
