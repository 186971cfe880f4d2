"""A dead connection to RabbitMQ is noticed, and a live one is kept, whatever its owner is doing."""

import threading
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from forkmeter_exporter._history.backends import rabbitmq
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.messages import SOURCES, UPDATES
from tests.fleet.proxy import Proxy
from tests.support.processes import DEADLINE, eventually

pytestmark = pytest.mark.fleet


@pytest.fixture
def proxy(fleet, tmp_path):
    fleet.new_target(tmp_path / "fleet.toml")
    with Proxy(fleet.ports["rabbitmq"]) as proxy:
        yield proxy


@pytest.fixture
def queue(proxy, monkeypatch):
    monkeypatch.setattr(rabbitmq, "_HEARTBEAT_SECONDS", 1)
    with closing(rabbitmq.RabbitQueue(urlsplit(f"amqp://127.0.0.1:{proxy.port}/"))) as queue:
        yield queue


def bodies(deliveries):
    return [each.body for each in deliveries]


def test_a_waiting_consumer_notices_silence_and_then_gets_its_messages(queue, proxy):
    queue.publish(SOURCES, [b"one"])
    assert queue.receive([UPDATES], 10, 0.1) == []

    proxy.go_silent()

    with pytest.raises(HistoryError, match="heartbeats missed"):
        queue.receive([UPDATES], 10, DEADLINE)
    assert bodies(queue.receive([SOURCES], 10, DEADLINE)) == [b"one"]


def test_a_publisher_notices_silence_while_it_waits_for_confirms(queue, proxy):
    queue.publish(SOURCES, [b"one"])

    proxy.go_silent()

    with pytest.raises(HistoryError, match="heartbeats missed"):
        queue.publish(SOURCES, [b"two"])


def test_silence_is_noticed_while_the_owner_is_away_and_the_broker_takes_its_messages_back(queue, proxy):
    queue.publish(SOURCES, [b"one"])
    held = queue.receive([SOURCES], 10, DEADLINE)

    proxy.go_silent()

    eventually(lambda: [each for each in threading.enumerate() if each.name == "history-beat"], [])
    with pytest.raises(HistoryError, match="heartbeats missed"):
        queue.publish(UPDATES, [b"a retry"])
    with pytest.raises(HistoryError, match="was lost"):
        queue.acknowledge(held)
    assert bodies(queue.receive([SOURCES], 10, DEADLINE)) == [b"one"]


def test_a_connection_lasts_while_its_owner_is_away_or_waits(queue, proxy):
    queue.publish(SOURCES, [b"one"])
    held = queue.receive([SOURCES], 10, DEADLINE)

    time.sleep(4)  # as for a slow index; the broker bears three seconds of silence at most
    queue.acknowledge(held)

    assert queue.receive([SOURCES], 10, 4) == []
    assert proxy.connections == 1


def test_a_broker_that_beats_but_blocks_publishers_does_not_hold_one_for_ever(fleet, queue, monkeypatch):
    queue.publish(SOURCES, [b"one"])
    fleet.rabbitmqctl("set_vm_memory_high_watermark", "0")
    try:
        monkeypatch.setattr(rabbitmq, "_SECONDS", 3)
        with pytest.raises(HistoryError, match="no answer within 3 s"):
            eventually(lambda: queue.publish(SOURCES, [b"more"]))  # the alarm takes a moment to go off
    finally:
        fleet.rabbitmqctl("set_vm_memory_high_watermark", "0.6")
