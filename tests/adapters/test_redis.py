"""redis-py, plain and awaited, on a real Redis."""

import asyncio
from contextlib import suppress

import pytest
import redis
import redis.asyncio
from redis.backoff import NoBackoff

import forkmeter
from forkmeter._auto import redis_commands
from tests.support import clients
from tests.support.clients import counts
from tests.support.processes import eventually
from tests.support.servers import Servers


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("redis")) as servers:
        yield clients.start_redis(servers, "--requirepass", "secret").port


@pytest.fixture(autouse=True)
def _metered(monkeypatch):
    clients.meter(monkeypatch, "redis")


@pytest.fixture(params=[redis, redis.asyncio], ids=["plain", "awaited"])
def flavour(request):
    with clients.Flavour(request.param) as flavour:
        yield flavour


@pytest.fixture
def do(flavour):
    return flavour.do


@pytest.fixture
def store(app, flavour, port):
    store = flavour.library.Redis.from_url(f"redis://:secret@127.0.0.1:{port}/2")
    connection = redis.Connection(host="127.0.0.1", port=port, password="secret")
    connection.send_command("FLUSHALL")
    connection.read_response()
    connection.disconnect()
    yield store
    flavour.close(store)


@pytest.fixture
def resource(port):
    return f"redis 127.0.0.1:{port}/2"


def test_each_command_is_a_call_under_its_caller_and_the_server_agrees(app, store, do, resource):
    before = do(store.info("commandstats")).get("cmdstat_get", {"calls": 0})["calls"]
    with forkmeter.entry("handler"):
        do(store.set("key", "value"))
        assert [do(store.get("key")) for _ in range(3)] == [b"value"] * 3

    assert do(store.info("commandstats"))["cmdstat_get"]["calls"] - before == 3
    assert counts(app) == {(resource, "SET"): 1, (resource, "GET"): 3, (resource, "INFO"): 2}


@pytest.mark.parametrize(
    ("command", "verb"),
    [
        (["set private-key 1"], "SET"),
        ([b"get", "key"], "GET"),
        (["CLIENT LIST"], "CLIENT"),
        (["JSON.GET", "key"], "JSON.GET"),
        (["JSON.private-key"], "JSON"),
        (["private-key"], "_OTHER"),
        ([""], "_OTHER"),
        ([7], "_OTHER"),
        ([], "_OTHER"),
    ],
)
def test_only_a_known_verb_reaches_a_label(command, verb):
    assert redis_commands.describe(command) == (verb, False)


def test_a_pipeline_is_one_call_named_by_its_commands_if_they_are_alike(app, store, do, resource):
    assert do(store.pipeline(transaction=False).get("a").get("b").execute()) == [None, None]
    assert do(store.pipeline().set("a", 1).get("a").execute()) == [True, b"1"]
    assert do(store.pipeline().execute()) == []
    pipeline = store.pipeline(transaction=False)
    do(store.register_script("return 'new'")(client=pipeline))
    assert do(pipeline.execute()) == [b"new"]

    assert counts(app) == {(resource, verb): 1 for verb in ("PIPELINE GET", "MULTI", "PIPELINE EVALSHA")}


def test_a_lost_race_and_an_unloaded_script_are_no_errors_and_a_wrong_type_is(app, store, do, resource):
    pipeline = store.pipeline()
    do(pipeline.watch("key"))
    do(store.set("key", 1))
    pipeline.multi()
    with pytest.raises(redis.WatchError):
        do(pipeline.set("key", 2).execute())
    do(store.script_flush())
    assert do(store.register_script("return 1")()) == 1
    assert (app.figures().errors, counts(app)[resource, "WATCH"]) == (0, 1)

    with pytest.raises(redis.ResponseError):
        do(store.lpop("key"))
    assert app.figures().errors == 1
    assert app.figures().response_codes == {"WatchError": 1, "NoScriptError": 1, "ResponseError": 1}


def test_waiting_is_kept_apart_in_a_request_and_left_out_at_rest(app, store, do, resource):
    def wait():
        do(store.blpop(["queue"], 0.001))
        do(store.xread({"stream": 0}, block=1))
        do(store.pipeline(transaction=False).get("a").brpop(["queue"], 0.001).execute())

    wait()
    assert counts(app) == {}
    with forkmeter.entry("handler"):
        wait()
        do(store.xread({"BLOCK": 0}))

    waiting = {(f"{resource} (waiting)", verb): 1 for verb in ("BLPOP", "XREAD", "PIPELINE")}
    assert counts(app) == waiting | {(resource, "XREAD"): 1}


@pytest.mark.skipif(not hasattr(redis.Redis, "blmovem"), reason="this redis-py does not have them")
def test_newer_commands_wait_too(app, store, do, resource):
    with forkmeter.entry("handler"):
        for send in (
            lambda: store.blmovem("from", "to", 0.001),
            lambda: store.bzmove("from", "to", 0.001, min=True),
            lambda: store.ts().read("series", 0, block_milliseconds=1),
            lambda: store.ts().read("BLOCK", 0),
        ):
            with suppress(redis.ResponseError):  # from a server that is too old for them
                do(send())

    waiting = {(f"{resource} (waiting)", verb): 1 for verb in ("BLMOVEM", "BZMOVE", "TS.READ")}
    assert counts(app) == waiting | {(resource, "TS.READ"): 1}


@pytest.mark.parametrize(("group", "block", "suffix"), [("streams", 1, " (waiting)"), ("block", None, "")])
def test_a_groups_name_is_not_taken_for_an_option(app, store, do, resource, group, block, suffix):
    do(store.xgroup_create("events", group, mkstream=True))
    with forkmeter.entry("handler"):
        do(store.xreadgroup(group, group, {"events": ">"}, count=1, block=block))

    assert counts(app)[resource + suffix, "XREADGROUP"] == 1


def test_a_subscriber_is_not_counted(app, store, flavour, do, resource):
    subscriber = store.pubsub()
    do(subscriber.subscribe("news"))
    eventually(lambda: do(subscriber.get_message(timeout=1)))
    do(store.publish("news", "hello"))
    assert eventually(lambda: do(subscriber.get_message(timeout=1)))["data"] == b"hello"
    flavour.close(subscriber)

    assert (counts(app), app.figures().in_flight) == ({(resource, "PUBLISH"): 1}, 0)


def test_a_refused_pipeline_is_not_sent_later(app, store, do, resource):
    pipeline = store.pipeline()
    do(pipeline.watch("key"))
    pipeline.multi()
    forkmeter.load_rules("flow", [{"resource": resource, "count": 0}])
    with pytest.raises(forkmeter.Blocked):
        do(pipeline.incr("key").execute())
    forkmeter.load_rules("flow", [])

    assert pipeline.connection is None
    assert do(pipeline.incr("key").execute()) == [1]


def test_a_breaker_opens_on_a_dead_server_and_retries_do_not_multiply_anything(app, flavour, do):
    port = clients.free_port()
    retry = flavour.library.retry.Retry(NoBackoff(), 3)
    store = flavour.library.Redis(host="127.0.0.1", port=port, retry=retry, retry_on_error=[Exception])
    rule = {"grade": 2, "count": 1, "timeWindow": 10, "minRequestAmount": 2}
    forkmeter.load_rules("degrade", [{"resource": f"redis 127.0.0.1:{port}/0", **rule}])
    for error in (redis.ConnectionError, redis.ConnectionError, forkmeter.Blocked):
        with pytest.raises(error):
            do(store.get("key"))

    assert (app.figures().calls, app.figures().errors, app.figures().blocked) == (2, 2, 1)


def test_a_cancelled_command_is_no_error(app, port):
    async def main():
        async with redis.asyncio.Redis(host="127.0.0.1", port=port, password="secret") as store:
            with forkmeter.entry("handler"), pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(store.blpop(["nothing"]), 0.05)

    asyncio.run(main())
    assert (app.figures().errors, app.figures().response_codes) == (0, {"cancelled": 1})


def test_a_client_that_is_not_understood_costs_one_warning(app, port, caplog):
    store = redis.Redis(host="127.0.0.1", port=port, password="secret")
    store.client().close()  # leaves a connection in the pool, and counts nothing
    store.connection_pool.connection_kwargs["host"] = 2130706433

    assert [store.ping(), store.ping()] == [True, True]
    assert (len(caplog.records), app.figures().calls) == (1, 0)


@pytest.fixture(scope="module")
def cluster_port(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("cluster")) as servers:
        options = ["--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1"]
        port = clients.start_redis(servers, *options, "--cluster-port", clients.free_port()).port
        with redis.Redis(host="127.0.0.1", port=port) as node:
            node.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
            eventually(lambda: node.cluster("INFO")["cluster_state"] == "ok")
        yield port


@pytest.mark.long
def test_a_cluster_is_one_resource(cluster_port, app, flavour, do):
    store = flavour.library.RedisCluster(host="127.0.0.1", port=cluster_port)
    do(store.set("a", 1))
    assert do(store.pipeline().get("a").get("b").execute()) == [b"1", None]
    assert do(store.pipeline(transaction=True).incr("a").get("a").execute()) == [2, b"2"]
    flavour.close(store)

    resource = f"redis 127.0.0.1:{cluster_port}"
    commands = {verb: count for (name, verb), count in counts(app).items() if name == resource}
    assert commands.items() >= {"SET": 1, "PIPELINE GET": 1, "MULTI": 1}.items()


@pytest.mark.long
def test_a_command_that_a_cluster_splits_by_slot_is_admitted_and_counted_once(cluster_port, app, flavour, do):
    store = flavour.library.RedisCluster(host="127.0.0.1", port=cluster_port)
    resource = f"redis 127.0.0.1:{cluster_port}"
    do(store.execute_command("EXISTS", "c", "d"))  # after which the client knows the server's commands
    before = counts(app)
    app.advance(seconds=2)
    forkmeter.load_rules("flow", [{"resource": resource, "count": 1}])

    assert do(store.execute_command("EXISTS", "c", "d")) == 0
    with pytest.raises(forkmeter.Blocked):
        do(store.execute_command("EXISTS", "c", "d"))
    flavour.close(store)

    assert counts(app) == before | {(resource, "EXISTS"): 2}
