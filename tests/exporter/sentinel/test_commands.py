"""What the recorded scenarios do not cover."""

import ipaddress
import socket

import pytest

import forkmeter
from tests.support.calls import call
from tests.support.metrics import client

ZEROS = "(t:0 pq:0.0 bq:0.0 tq:0.0 rt:0.0 prq:0.0 1mp:0 1mb:0 1mt:0)"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a\n--forged", r"a\n--forged"),
        ("a\rb\x85\u2028", r"a\rb\x85\u2028"),
        ("\x1b[2J\u202e", r"\x1b[2J\u202e"),
        ("--deeper", r"\x2d-deeper"),
        ("EntranceNode: x", r"\x45ntranceNode: x"),
        ("a(t:9 pq:9.0)", r"a\x28t:9 pq:9.0)"),
        ('"👩\u200d🍳" <b>', '"👩\u200d🍳" <b>'),
    ],
)
def test_no_name_forges_a_line_of_the_tree_or_of_a_table(app, name, shown):
    call(name, origin=name)
    app.advance(seconds=60)
    web = client(app.name)

    tree = web.get("/tree?type=root")
    assert tree.text.splitlines()[2:4] == [f"--{shown}{ZEROS}", ""]
    assert (tree.mimetype, tree.headers["X-Content-Type-Options"]) == ("text/plain", "nosniff")
    assert len(web.get("/origin", query_string={"id": name}).text.splitlines()) == 4
    assert len(web.get("/cnode", query_string={"id": name}).text.splitlines()) == 2
    assert web.get("/clusterNodeById", query_string={"id": name}).json["resource"] == name


def test_an_entrance_shows_as_soon_as_it_is_entered_and_can_be_picked_by_part_of_its_name(app):
    with forkmeter.context("web-a"), forkmeter.context("web-b"):
        text = client(app.name).get("/tree?id=web").text

    assert text.startswith(f"EntranceNode: web-a{ZEROS}\nEntranceNode: web-b{ZEROS}\n\r\n")


def test_numbers_print_as_javas_and_table_cells_never_touch(app):
    with forkmeter.entry("big", origin="o", count=12_500_000):
        pass
    with forkmeter.entry("slow", origin="o"):
        app.advance(ms=123.457)
    web = client(app.name)

    assert "big(t:0 pq:1.25E7 " in web.get("/tree").text
    row = web.get("/origin?id=slow").text.splitlines()[3]
    assert " ".join(row.split()) == "1 o 0 1.0 0.0 1.0 123.457 1 0 1"


def test_tables_are_not_cut_at_thirty_rows(app):
    for number in range(40):
        call("a", origin=f"origin-{number:02}")

    assert client(app.name).get("/origin?id=a").text.splitlines()[-1].startswith("40  origin-39 ")


def test_parameters_come_by_query_or_form_and_pick_among_apps(name):
    for app in (name, f"{name}.b"):
        forkmeter.configure(app=app)
        call(f"in {app}")
    web = client(name, f"{name}.b")

    assert (web.get("/tree").status_code, web.get("/tree").text[-12:]) == (400, "add app=NAME")
    assert web.get("/tree?app=../x").status_code == 404
    assert web.post("/clusterNode", data={"app": f"{name}.b"}).json[0]["resource"] == f"in {name}.b"
    assert web.post("/clusterNode", json={"app": name}).status_code == 415


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/nope", 400, "Unknown command `nope`"),
        ("/cnode?id=", 400, "Invalid parameter: empty clusterNode name"),
        ("/clusterNodeById", 400, "Invalid parameter: empty clusterNode name"),
        ("/origin", 500, "Command server error: /origin needs id=RESOURCE"),
        ("/version", 200, "1.8.9"),
    ],
)
def test_plain_answers(app, path, status, text):
    response = client(app.name).get(path)
    assert (response.status_code, response.text) == (status, text)


def test_the_api_lists_commands_that_exist_and_the_machine_names_itself(app):
    web = client(app.name)
    urls = [command["url"] for command in web.get("/api").json]
    machine = web.get("/basicInfo").json

    assert "/jsonTree" in urls
    assert not [url for url in urls if "Unknown command" in web.get(url).text]
    assert (machine["machine"], ipaddress.ip_address(machine["ip"]).version) == (socket.gethostname(), 4)
