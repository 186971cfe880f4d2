"""The queue in RabbitMQ 4: quorum queues, publisher confirms, and a holding queue for each delay."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import SplitResult, unquote

import amqp

from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.messages import BACK_OFF, FAILURES
from forkmeter_exporter._history.parts import Delivery

_SECONDS = 20  # to connect, or for any answer
_QUIET_SECONDS = 0.05  # a batch ends when nothing more comes for this long
_HEARTBEAT_SECONDS = 10  # either side gives the other up after about twice this much silence
_FAULTS = (OSError, amqp.AMQPError, HistoryError)

# By default a message is dropped after 20 deliveries, and each kill of a consumer is one.
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": -1}


def _holding(queue: str, delay: int) -> tuple[str, dict[str, object]]:
    return f"{queue}.wait-{delay}s", {
        "x-message-ttl": delay * 1000,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": queue,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # which that strategy needs
    }


class _Connection(amqp.Connection):
    """py-amqp leaves heartbeats to its caller, and starts a timeout anew at each one that it receives."""

    blocking_read: Any  # it says whether the frame ended a method, which its stub does not

    def drain_events(self, timeout: float | None = None) -> None:
        """Every wait of the library comes through here."""
        seconds = _SECONDS if timeout is None else timeout
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.heartbeat_tick()
            with suppress(TimeoutError):
                if self.blocking_read(min(left, self.heartbeat / 4) if self.heartbeat else left):
                    return
        raise TimeoutError(f"no answer within {seconds:g} s")


class RabbitQueue:
    """While its owner is idle, or waits for another server, a thread of its own keeps the heartbeats going."""

    def __init__(self, url: SplitResult) -> None:
        self._url = url
        self._name = f"RabbitMQ at {url.netloc.rpartition('@')[2]}"
        self._connection: Any = None
        self._consumed = set[str]()
        self._in_use = threading.Lock()
        self._unreported: Exception | None = None

    def _connect(self) -> None:
        url, is_tls = self._url, self._url.scheme == "amqps"
        host = f"[{url.hostname}]" if ":" in str(url.hostname) else url.hostname
        tls: Any = is_tls and {"context": {"check_hostname": True}, "server_hostname": url.hostname}
        self._connection = _Connection(
            f"{host}:{url.port or (5671 if is_tls else 5672)}",
            unquote(url.username or "guest"),
            unquote(url.password or "guest"),
            virtual_host=unquote(url.path[1:]) or "/",
            ssl=tls,
            heartbeat=_HEARTBEAT_SECONDS,
            connect_timeout=_SECONDS,
            read_timeout=_SECONDS,
            write_timeout=_SECONDS,
        )
        self._connection.connect()
        self._channel = self._connection.channel()
        self._channel.auto_decode = False
        self._channel.confirm_select()
        self._channel.events["basic_ack"].add(self._on_confirmed)
        self._channel.events["basic_nack"].add(self._on_refused)
        self._channel.events["basic_return"].add(self._on_refused)
        self._published, self._unconfirmed = 0, set[int]()
        self._declared, self._consumed = set[str](), set[str]()
        self._arrived: list[Delivery] = []
        threading.Thread(target=self._beat, args=[self._connection], name="history-beat", daemon=True).start()

    def _beat(self, connection: Any) -> None:
        while True:
            time.sleep(connection.heartbeat / 4)
            with self._in_use:
                if self._connection is not connection:
                    return
                try:
                    with suppress(TimeoutError):
                        while True:
                            connection.drain_events(timeout=_QUIET_SECONDS)
                except _FAULTS as error:
                    # The owner must hear of it, as its receipts mean nothing on another connection.
                    self._unreported = error
                    self._drop()
                    return

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        with self._in_use:
            try:
                if self._unreported:
                    raise self._unreported
                if not self._connection:
                    self._connect()
                yield self._channel
            except _FAULTS as error:
                self._unreported = None
                self._drop()
                raise HistoryError(f"{self._name}: {error}") from None

    def _on_confirmed(self, number: int, and_earlier: bool) -> None:
        self._unconfirmed = {
            each for each in self._unconfirmed if each > number or (each < number and not and_earlier)
        }

    def _on_refused(self, *details: object) -> None:
        raise HistoryError("it refused a message")

    def _declare(self, queue: str, delay: int = 0) -> tuple[str, int]:
        name, arguments = _holding(queue, delay) if delay else (queue, {})
        reply = self._channel.queue_declare(
            name, durable=True, auto_delete=False, arguments=_QUORUM | arguments
        )
        self._declared.add(name)
        return name, reply.message_count

    def publish(self, queue: str, bodies: Sequence[bytes], delay: int = 0) -> None:
        with self._connected() as channel:
            if queue not in self._declared:
                self._declare(queue)
            name = self._declare(queue, delay)[0] if delay else queue
            for body in bodies:
                self._published += 1
                self._unconfirmed.add(self._published)
                message = amqp.Message(body, delivery_mode=2, content_type="application/json")
                channel.basic_publish(message, routing_key=name, mandatory=True, timeout=_SECONDS)
            while self._unconfirmed:
                self._connection.drain_events(timeout=_SECONDS)

    def _consume(self, queue: str, most: int) -> None:
        def keep(message: Any) -> None:
            self._arrived.append(Delivery(queue, bytes(message.body or b""), message.delivery_tag))

        self._declare(queue)
        self._channel.basic_qos(0, most, False)
        self._channel.basic_consume(queue, consumer_tag=queue, callback=keep)
        self._consumed.add(queue)

    def receive(self, queues: Sequence[str], most: int, wait: float) -> list[Delivery]:
        with self._connected():
            for queue in set(queues) - self._consumed:
                self._consume(queue, most)
            deadline = time.monotonic() + wait
            with suppress(TimeoutError):
                while len(self._arrived) < most:
                    left = 0 if self._arrived else deadline - time.monotonic()
                    self._connection.drain_events(timeout=max(left, _QUIET_SECONDS))
            deliveries, self._arrived = self._arrived, []
            return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        if not (self._connection or self._unreported):
            raise HistoryError(f"{self._name}: the connection was lost")
        with self._connected() as channel:
            for delivery in deliveries:
                channel.basic_ack(delivery.receipt)

    def depth(self, queue: str) -> int:
        with self._connected():
            return sum(
                self._declare(queue, delay)[1] for delay in (0, *(() if queue == FAILURES else BACK_OFF))
            )

    def _drop(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.collect()

    def close(self) -> None:
        """RabbitMQ batches acknowledgements, and drops the last ones unless the consumer is cancelled first."""
        with self._in_use:
            if self._connection:
                with suppress(*_FAULTS):
                    for queue in self._consumed:
                        self._channel.basic_cancel(queue)
                    self._connection.close()
            self._unreported = None
            self._drop()
