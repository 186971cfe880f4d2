import json
import random
from contextlib import ExitStack

import pytest

from forkmeter import entry
from forkmeter_collector._breakdown import Key, Totals, since
from forkmeter_collector._endpoints import percentiles_of, read_endpoints
from tests.support.calls import call
from tests.support.metrics import client
from tests.support.percentiles import assert_percentiles, last, some_durations
from tests.support.processes import eventually
from tests.support.servers import BIN, cli


def shop(app):
    for _ in range(2):
        with entry("/cart", inbound=True):
            app.advance(ms=10)
            with entry("load"):
                for _ in range(45):
                    with entry("db"):
                        app.advance(ms=2)
    with entry("/report\x1b", inbound=True) as report:
        app.advance(ms=50)
        report.fail()
    with entry("job"), entry("db"):
        app.advance(ms=1)


def test_the_text_points_at_an_n_plus_one_and_at_own_time(app):
    shop(app)

    assert (
        cli("breakdown", "--app", app.name).stdout
        == client(app.name).get("/breakdown").text
        == """\
/cart: 2 requests, 100.0 ms each; p50 98.5 ms, p95 98.5 ms, p99 98.5 ms
                           calls/req    time/req  share
  load                             1     90.0 ms    90%  #########
    db                            45     90.0 ms    90%  #########   N+1? 45 calls for each one above
  (own time)                             10.0 ms    10%  #

/report\\x1b: 1 request, 50.0 ms each, 1 failed; p50 49.2 ms, p95 49.2 ms, p99 49.2 ms
                           calls/req    time/req  share
  (own time)                             50.0 ms   100%  ##########

Outside any request
                               calls        time
  job
    db                             1      1.0 ms
"""
    )


def test_json_and_one_endpoint(app):
    shop(app)
    [cart] = json.loads(cli("breakdown", "/cart", "--app", app.name, "--json").stdout)

    assert [cart] == client(app.name).get("/breakdown?endpoint=/cart&format=json").json
    [db] = cart["inner"][0]["inner"]
    assert (cart["requests"], cart["own_share"], db["calls_per_request"], db["share"]) == pytest.approx(
        (2, 0.1, 45, 0.9)
    )
    refused = cli("breakdown", "/nope", "--app", app.name)
    assert (refused.returncode, "there are /cart, /report\\x1b" in refused.stderr) == (1, True)
    assert client(app.name).get("/breakdown?endpoint=/nope").status_code == 404


def branches(tree):
    for branch in tree["inner"]:
        yield branch
        yield from branches(branch)


def test_circles_shared_children_and_long_chains_show_each_row_once(app):
    with entry("/a", inbound=True):
        for parent in ("left", "right"):
            with entry(parent), entry("shared"), entry("db"), entry("shared"):
                app.advance(ms=1)
        with ExitStack() as stack:
            for number in range(2000):
                stack.enter_context(entry(f"step{number}"))

    [tree] = client(app.name).get("/breakdown?format=json").json
    assert sum(branch["calls"] for branch in branches(tree)) == 2008
    shared = [each for each in branches(tree) if each["resource"] == "shared"]
    assert [(each["recursive"], each["has_other_parents"], len(each["inner"])) for each in shared] == [
        (False, True, 1),
        (True, False, 0),
        (False, True, 0),
    ]


def test_the_calls_of_a_request_that_still_runs_are_shown_without_rates(app):
    with entry("/slow", inbound=True), entry("step"):
        call("db", 3)
        text = client(app.name).get("/breakdown").text

    assert text.split() == "/slow: no request has finished calls time step db 3 0.00 ms".split()  # noqa: SIM905


def test_seconds_shows_only_what_finishes_meanwhile(live_app, servers):
    call("/old", inbound=True)
    watcher = servers.start(BIN / "forkmeter", "breakdown", "--app", live_app.name, "--seconds=0.5", "--json")
    eventually(lambda: call("/new", inbound=True) or watcher.process.poll() is not None)

    assert [(each["endpoint"], each["p50_ms"] > 0) for each in json.loads(watcher.log)] == [("/new", True)]
    assert since({Key("/a"): Totals(9)}, {Key("/a"): Totals(2)}) == {Key("/a"): Totals(2)}


def test_a_row_that_was_retired_and_has_overtaken_its_old_count_is_not_negative():
    before, now = {Key("/a"): Totals(2, 1, 9.0)}, {Key("/a"): Totals(3, 0, 1.0)}

    assert since(before, now) == now


def test_neither_a_batch_nor_a_parent_of_unknown_number_is_taken_for_an_n_plus_one(app):
    with entry("/import", inbound=True):
        call("db", count=500)
    for _ in range(20):
        with entry("load"):
            call("db")
    with entry("job"):
        call("load")
    text = client(app.name).get("/breakdown").text

    assert " 500 " in text
    assert "N+1" not in text


@pytest.mark.parametrize("seed", range(3))
def test_an_endpoints_percentiles_are_those_of_its_requests_in_all_or_meanwhile(app, seed):
    chance, readings = random.Random(seed), []
    early, late = some_durations(chance, 300), some_durations(chance, 200)
    for durations in (early, late):
        for each in durations:
            last(each, "/a", inbound=True, origin=chance.choice("xy"), request_code=chance.choice("GP"))
        last(60, "/a")  # a call to another service's route of that name
        readings.append(read_endpoints(app.name))
    (early_rows, before), (rows, after) = readings

    assert_percentiles(client(app.name).get("/breakdown?format=json").json[0], early + late)
    meanwhile = percentiles_of(since(early_rows, rows), after, before)
    assert_percentiles(meanwhile["/a"]._asdict(), late)


def test_the_heading_says_when_the_percentiles_are_of_other_calls_too(app):
    last(2, "/a", inbound=True)
    with entry("/batch", inbound=True):
        last(2, "/a", inbound=True)

    heading = client(app.name).get("/breakdown?endpoint=/a").text.splitlines()[0]
    assert heading == "/a: 1 request, 2,000.0 ms each; p50 1.96 s, p95 1.96 s, p99 1.96 s (of 2 calls)"
