"""Connections that wait on the workers' listening sockets, as the kernel's sock_diag(7) tells any user."""

import os
import socket
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from forkmeter._serving.listeners import Listening, own_network

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP, _ERROR, _DONE = 4, 20, 0x301, 2, 3
_LISTENING = 1 << 10  # a mask of states
_UNIX_NAME, _UNIX_QUEUE = 0, 4  # attributes
_SHOW_NAME_AND_QUEUE = 0x11

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type and flags
_ATTRIBUTE = struct.Struct("=HH")  # length and type
_INET_REQUEST = struct.Struct("=BB2xI48x")  # inet_diag_req_v2: family, protocol and states
_INET_ANSWER = struct.Struct("=B3x2s2x16s32xII4xI")  # inet_diag_msg: family, port, address, queues and inode
_UNIX_REQUEST = struct.Struct("=B3xI4xI8x")  # unix_diag_req: family, states and what to show
_UNIX_ANSWER = struct.Struct("=4xI8x")  # unix_diag_msg: inode


class Queue(NamedTuple):
    address: str
    waiting: int
    limit: int


class Backlog(NamedTuple):
    queues: list[Queue]  # one for each address, which SO_REUSEPORT can spread over several sockets
    trouble: tuple[str, str] | None  # why some socket is left out, and the cure


def _pieces(data: bytes, head: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """The type and body of each message or attribute."""
    at = 0
    while at + head.size <= len(data):
        length, kind, *_ = head.unpack_from(data, at)
        yield kind, data[at + head.size : at + length]
        at += max(length + 3 & ~3, head.size)


def _ask(request: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP) + request)
        while True:
            for kind, body in _pieces(kernel.recv(2**16), _HEADER):
                if kind in (_DONE, _ERROR):
                    if error := -struct.unpack_from("=i", body)[0]:
                        raise OSError(error, os.strerror(error))
                    return
                yield body


def _tcp(family: int) -> Iterator[tuple[int, Queue]]:
    for body in _ask(_INET_REQUEST.pack(family, socket.IPPROTO_TCP, _LISTENING)):
        _, port, address, waiting, limit, inode = _INET_ANSWER.unpack_from(body)
        is_short = family == socket.AF_INET
        host = socket.inet_ntoa(address[:4]) if is_short else f"[{socket.inet_ntop(family, address)}]"
        yield inode, Queue(f"{host}:{int.from_bytes(port, 'big')}", waiting, limit)


def _unix(family: int) -> Iterator[tuple[int, Queue]]:
    for body in _ask(_UNIX_REQUEST.pack(family, _LISTENING, _SHOW_NAME_AND_QUEUE)):
        attributes = dict(_pieces(body[_UNIX_ANSWER.size :], _ATTRIBUTE))
        if _UNIX_QUEUE in attributes:
            name = attributes.get(_UNIX_NAME, b"").rstrip(b"\0").replace(b"\0", b"@")
            address = f"unix:{name.decode(errors='backslashreplace')}"
            yield (
                _UNIX_ANSWER.unpack_from(body)[0],
                Queue(address, *struct.unpack("=II", attributes[_UNIX_QUEUE])),
            )


class Kernel:
    """One look at this network namespace, for any number of apps. Each kind of socket is asked for on first need."""

    def __init__(self) -> None:
        self._queues: dict[int, Queue] = {}
        self._unasked = [(_tcp, "AF_INET"), (_unix, "AF_UNIX"), (_tcp, "AF_INET6")]
        self._error: OSError | None = None

    def backlog(self, listening: Listening) -> Backlog:
        wanted = listening.networks
        while self._unasked and not wanted.keys() <= self._queues.keys():
            read, family = self._unasked.pop(0)
            try:
                self._queues.update(read(getattr(socket, family)))
            except OSError as error:
                self._error = error
        sums: dict[str, Queue] = {}
        for address, waiting, limit in filter(None, map(self._queues.get, wanted)):
            before = sums.get(address, Queue(address, 0, 0))
            sums[address] = Queue(address, before.waiting + waiting, before.limit + limit)
        missing = {inode: network for inode, network in wanted.items() if inode not in self._queues}
        return Backlog(sorted(sums.values()), self._trouble(missing) if missing else None)

    def _trouble(self, missing: Mapping[int, int]) -> tuple[str, str] | None:
        """There is none if the workers have merely closed the sockets, as they do while they stop."""
        if set(missing.values()) - {0, own_network()}:
            return (
                "its workers listen in another network namespace",
                "run the collector in theirs: in the same pod, or with Docker's --network container:NAME",
            )
        if self._error:
            return (
                f"the kernel's sock_diag answers {self._error.strerror or self._error}",
                "allow the collector AF_NETLINK sockets, and load the kernel's modules tcp_diag and unix_diag",
            )
        return None
