"""A TCP proxy on loopback whose connections can go silent, as behind a firewall that has forgotten them."""

import socket
import threading
from contextlib import ExitStack, suppress


class Proxy(ExitStack):
    def __init__(self, port):
        super().__init__()
        self._upstream, self._silences, self._sockets = port, [], []
        door = self._keep(socket.create_server(("127.0.0.1", 0)))
        self.port = door.getsockname()[1]
        self.callback(self._hang_up)
        threading.Thread(target=self._accept, args=[door], daemon=True).start()

    @property
    def connections(self):
        return len(self._silences)

    def go_silent(self):
        """The present connections stay open and pass nothing on, not even a close. New ones work."""
        for silence in self._silences:
            silence.set()

    def _keep(self, each):
        self._sockets.append(each)
        return each

    def _accept(self, door):
        with suppress(OSError):
            while True:
                client = self._keep(door.accept()[0])
                server = self._keep(socket.create_connection(("127.0.0.1", self._upstream)))
                self._silences.append(silence := threading.Event())
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass_on, args=[*ends, silence], daemon=True).start()

    def _pass_on(self, source, sink, silence):
        with suppress(OSError):
            while data := source.recv(2**16):
                if not silence.is_set():
                    sink.sendall(data)
        if not silence.is_set():
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def _hang_up(self):
        for each in self._sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
