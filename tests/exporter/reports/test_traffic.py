import array
import re

import pytest

import forkmeter
from forkmeter._segment import files
from forkmeter.traffic import command_size
from forkmeter_collector._apps import Apps
from forkmeter_exporter._reports.traffic import TrafficLog
from tests.support.calls import call
from tests.support.metrics import client
from tests.support.servers import cli


def exchange(code, reply, received, sent, resource="broker", inbound=True):
    with forkmeter.entry(resource, request_code=code, inbound=inbound) as entry:
        entry.response_code = reply
        entry.add_traffic(received, sent)


def test_a_command_is_its_body_and_29_bytes_until_detail_is_switched_on(app):
    def size():
        return command_size(b"body", remark="né", ext_fields={"key": 12, "absent": None})

    assert (command_size(), command_size(array.array("q", [1])), size()) == (29, 37, 33)
    forkmeter.configure(detailed_traffic_size=True)
    assert size() == 33 + 3 + (2 + 3 + 4 + 2)

    cli("config", "set", "detailed_traffic_size", "off", "--app", app.name)
    assert (size(), "detailed_traffic_size = false" in cli("config", "show", "--app", app.name).stdout) == (
        33,
        True,
    )
    cli("config", "unset", "detailed_traffic_size", "--app", app.name)
    assert size() == 47


@pytest.mark.parametrize("arguments", ["detailed_traffic_size maybe", "colour true"])
def test_a_wrong_setting_gets_one_line(app, arguments):
    result = cli("config", "set", *arguments.split(), "--app", app.name)

    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_codes_are_ranked_by_bytes_with_replies_by_response_code(app):
    for reply in range(8):
        exchange(10, reply, 1, 10 + reply)
    exchange(21, 0, 5, 9000)
    exchange(21, 0, 700, 3, resource="peer", inbound=False)
    call("no code and no bytes")
    web = client(app.name)

    rows = web.get("/traffic?format=json").json
    assert [(row["inbound"], row["request_code"], row["calls"]) for row in rows] == [
        (True, "21", 1),
        (False, "21", 1),
        (True, "10", 8),
    ]
    assert rows[1]["replies"] == {"0": {"calls": 1, "bytes": 700}}
    assert rows[2]["replies"] == {str(reply): {"calls": 1, "bytes": 10 + reply} for reply in range(8)}
    first_row = web.get("/traffic?by=resource").text.splitlines()[1]
    assert " ".join(first_row.split()) == "true broker 21 1 5 9000 91.7% {0:1} {0:9000}"
    assert cli("traffic", "--app", app.name).stdout == web.get("/traffic").text
    assert web.get("/traffic?by=colour").status_code == 400


def test_the_log_has_each_intervals_differences_and_is_silent_when_idle(name):
    exchange(10, 0, 1000, 1000)
    log = TrafficLog(Apps([name]))
    exchange(10, 0, 30, 29)
    exchange(10, 1, 30, 40)
    exchange("a\n{b}", None, 0, 7, inbound=False)

    assert log._take_lines() == [
        f"app {name}, inbound by request code: calls {{10:2}} received {{10:60}} sent {{10:69}}",
        f"app {name}, inbound replies by response code: calls {{0:1, 1:1}} bytes {{1:40, 0:29}}",
        rf"app {name}, outbound by request code: calls {{'a\n{{b}}':1}} received {{}} sent {{'a\n{{b}}':7}}",
        f"app {name}, outbound replies by response code: calls {{'':1}} bytes {{}}",
    ]
    assert log._take_lines() == []

    files.remove(name)
    exchange(10, 0, 1, 2)
    assert log._take_lines()[0].endswith("calls {10:1} received {10:1} sent {10:2}")


def test_two_collectors_each_log_everything_and_reset_nothing(app, servers):
    collectors = [servers.collector("--app", app.name, "--traffic-interval=0.05") for _ in range(2)]
    exchange(10, 0, 30, 29)

    for collector in collectors:
        collector.wait_for(re.escape("received {10:30}"))
    assert app.figures().received == 30
