"""PyMongo, plain and awaited, on a real MongoDB."""

from collections import Counter

import pymongo
import pytest
from pymongo.monitoring import CommandListener

import forkmeter
from tests.support import clients
from tests.support.clients import counts
from tests.support.servers import Servers
from tests.support.tools import tool

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """A replica set of one, since transactions and change streams need that."""
    with Servers(tmp_path_factory.mktemp("mongodb")) as servers:
        port = clients.free_port()
        options = ["--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket", "--replSet=one"]
        server = servers.start(tool("mongod"), f"--dbpath={servers.directory}", *options)
        server.wait_for("Waiting for connections")
        with pymongo.MongoClient("127.0.0.1", port, directConnection=True) as client:
            members = [{"_id": 0, "host": f"127.0.0.1:{port}"}]
            client.admin.command("replSetInitiate", {"_id": "one", "members": members})
        server.wait_for("Transition to primary complete")
        yield port


@pytest.fixture(params=[pymongo.MongoClient, pymongo.AsyncMongoClient], ids=["plain", "awaited"])
def flavour(request, monkeypatch):
    clients.meter(monkeypatch, "pymongo")
    with clients.Flavour(request.param) as flavour:
        yield flavour


@pytest.fixture
def do(flavour):
    return flavour.do


class Sent(CommandListener):
    """What the driver itself says that it has sent."""

    def __init__(self):
        self.commands = Counter()

    def started(self, event):
        self.commands[f"mongodb {event.database_name}", event.command_name] += 1

    def succeeded(self, event): ...

    def failed(self, event): ...


@pytest.fixture
def client(port, app, flavour):
    client = flavour.library("127.0.0.1", port, event_listeners=[Sent()])
    flavour.do(client.drop_database("shop"))
    yield client
    flavour.close(client)


def test_each_operation_counts_as_the_command_that_the_driver_sent(app, client, do):
    shop, items, change = client.shop, client.shop.items, {"$set": {"a": 1}}
    do(items.insert_many([{"n": n} for n in range(5)]))
    assert len(do(items.find(batch_size=2).to_list())) == 5
    assert len(do(do(items.aggregate([], batchSize=3)).to_list())) == 5
    for operation, *arguments in [
        (items.insert_one, {}),
        (items.find_one,),
        (items.update_one, {}, change),
        (items.update_many, {}, change),
        (items.replace_one, {}, {}),
        (items.find_one_and_update, {}, change),
        (items.find_one_and_replace, {}, {}),
        (items.find_one_and_delete, {}),
        (items.count_documents, {}),
        (items.estimated_document_count,),
        (items.distinct, "n"),
        (items.find().distinct, "n"),
        (items.find().explain,),
        (items.create_index, "n"),
        (items.create_indexes, [pymongo.IndexModel("a")]),
        (items.index_information,),
        (items.list_indexes,),
        (items.options,),
        (items.drop_index, "a_1"),
        (items.drop_indexes,),
        (items.delete_one, {}),
        (items.delete_many, {}),
        (items.rename, "things"),
        (shop.things.drop,),
        (shop.list_collection_names,),
        (shop.command, "ping"),
        (shop.command, {"dbStats": 1}),
        (client.list_database_names,),
        (client.bulk_write, [pymongo.InsertOne({}, "shop.items")]),
    ]:
        do(operation(*arguments))
    session = client.start_session()
    do(session.start_transaction())
    do(items.insert_one({}, session=session))
    do(session.commit_transaction())
    do(session.end_session())

    sent = client.options.event_listeners[0].commands
    sent["mongodb shop", "renameCollection"] = sent.pop(("mongodb admin", "renameCollection"))
    assert counts(app) == sent
    assert app.figures().errors == 0


def test_a_failure_has_the_servers_code_and_a_strange_command_no_name(app, client, do):
    do(client.shop.items.insert_one({"_id": 1}))
    with pytest.raises(pymongo.errors.DuplicateKeyError):
        do(client.shop.items.insert_one({"_id": 1}))
    with pytest.raises(pymongo.errors.OperationFailure):
        do(client.shop.command("private"))

    assert app.figures("mongodb shop", request_code="insert").response_codes == {"11000": 1}
    assert app.figures("mongodb shop", request_code="_OTHER").errors == 1


def test_a_refusal_sends_nothing_and_leaves_a_cursor_usable(app, client, do):
    do(client.shop.items.insert_one({}))
    cursor = client.shop.items.find()
    forkmeter.load_rules("flow", [{"resource": "mongodb shop", "count": 0}])
    for operation in (cursor.to_list, lambda: client.shop.items.insert_one({})):
        with pytest.raises(forkmeter.Blocked):
            do(operation())
    forkmeter.load_rules("flow", [])

    assert (len(do(cursor.to_list())), app.figures().blocked) == (1, 2)


def test_waiting_for_a_change_is_kept_apart_in_a_request_and_left_out_at_rest(app, client, flavour, do):
    stream = do(client.shop.items.watch(max_await_time_ms=1))
    do(stream.try_next())
    with forkmeter.entry("handler"):
        do(stream.try_next())
    flavour.close(stream)

    waits = {names: count for names, count in counts(app).items() if names[1] == "getMore"}
    assert waits == {("mongodb shop (waiting)", "getMore"): 1}


def test_a_breaker_opens_on_a_server_that_is_down(app, flavour, do):
    client = flavour.library("127.0.0.1", clients.free_port(), serverSelectionTimeoutMS=0)
    rule = {"resource": "mongodb shop", "grade": 2, "count": 0, "timeWindow": 10, "minRequestAmount": 1}
    forkmeter.load_rules("degrade", [rule])
    for error in (pymongo.errors.ServerSelectionTimeoutError, forkmeter.Blocked):
        with pytest.raises(error):
            do(client.shop.items.find_one())
    flavour.close(client)

    assert app.figures().response_codes == {"ServerSelectionTimeoutError": 1}
