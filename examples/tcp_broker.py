"""A pre-fork TCP server whose rarest command is its heaviest. Its frames follow RocketMQ's binary header.

FORKMETER_APP=broker python -m examples.tcp_broker serve 10911 &
python -m examples.tcp_broker load 10911
forkmeter traffic --app broker
"""

import multiprocessing
import socket
import struct
import sys
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import forkmeter
from forkmeter.traffic import command_size

SEND_MESSAGE, HEARTBEAT, FETCH_CONFIG = 10, 34, 21
SUCCESS, NOT_SUPPORTED = 0, 3
WORKERS = 4
LARGEST_FRAME = 16 * 2**20

# Lengths of the frame and of the header; code, language, version, opaque, flag.
_START = struct.Struct("!IIHBHII")


def _sized(data: bytes, prefix: str = "!I") -> bytes:
    return struct.pack(prefix, len(data)) + data


def _take(data: bytes, prefix: str = "!I") -> tuple[bytes, bytes]:
    start = struct.calcsize(prefix)
    end = start + struct.unpack_from(prefix, data)[0]
    return data[start:end], data[end:]


class Command(NamedTuple):
    code: int
    body: bytes
    remark: str
    ext_fields: dict[str, str]

    def size(self) -> int:
        return command_size(self.body, remark=self.remark, ext_fields=self.ext_fields)

    def encode(self) -> bytes:
        fields = b"".join(
            _sized(key.encode(), "!H") + _sized(value.encode()) for key, value in self.ext_fields.items()
        )
        rest = _sized(self.remark.encode()) + _sized(fields)
        header = _START.size - 8 + len(rest)
        return _START.pack(4 + header + len(self.body), header, self.code, 0, 0, 0, 0) + rest + self.body


def read_commands(stream: BinaryIO) -> Iterator[Command]:
    while start := stream.read(_START.size):
        length, _, code, *_ = _START.unpack(start)
        if not _START.size <= length <= LARGEST_FRAME:
            raise ValueError(f"a frame cannot be {length} bytes long")
        remark, rest = _take(stream.read(length + 4 - _START.size))
        packed, body = _take(rest)
        fields = {}
        while packed:
            key, packed = _take(packed, "!H")
            value, packed = _take(packed)
            fields[key.decode()] = value.decode()
        yield Command(code, body, remark.decode(), fields)


def answer(request: Command) -> Command:
    if request.code == FETCH_CONFIG:
        return Command(SUCCESS, bytes(500_000), "every topic's settings", {})
    if request.code in (SEND_MESSAGE, HEARTBEAT):
        return Command(SUCCESS, b"", "", {"queueOffset": "1042"})
    return Command(NOT_SUPPORTED, b"", f"no command {request.code}", {})


def work(door: socket.socket) -> None:
    while True:
        connection, _ = door.accept()
        try:
            with connection, connection.makefile("rb") as stream:
                for request in read_commands(stream):
                    with forkmeter.entry("broker", request_code=request.code, inbound=True) as call:
                        reply = answer(request)
                        call.response_code = reply.code
                        call.add_traffic(received=request.size(), sent=reply.size())
                    connection.sendall(reply.encode())
        except (OSError, ValueError, struct.error) as error:
            print(f"dropped a client: {error}", file=sys.stderr)


def serve(port: int) -> None:
    door = socket.create_server(("127.0.0.1", port))
    workers = [multiprocessing.get_context("fork").Process(target=work, args=(door,)) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    print(f"listening on port {door.getsockname()[1]}", flush=True)


def requests() -> list[Command]:
    return [
        *[Command(HEARTBEAT, b"", "", {"clientId": "café-1"})] * 200,
        *[Command(SEND_MESSAGE, bytes(300), "", {"topic": "orders"})] * 100,
        *[Command(FETCH_CONFIG, b"", "on start-up", {})] * 2,
    ]


def load(port: int) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as stream:
        replies = read_commands(stream)
        for request in requests():
            connection.sendall(request.encode())
            next(replies)


if __name__ == "__main__":
    {"serve": serve, "load": load}[sys.argv[1]](int(sys.argv[2]))
