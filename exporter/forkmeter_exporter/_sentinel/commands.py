"""The commands that show the present: nodes, traffic, workers, and the collector itself."""

import os
import socket
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress

from forkmeter_collector import _nodes
from forkmeter_collector._endpoints import percentiles_of, read_endpoints
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._traffic import traffic_by_code
from forkmeter_collector._values import Snapshot
from forkmeter_exporter._reports.breakdown import UnknownEndpointError, breakdown_json, breakdown_text, chosen
from forkmeter_exporter._reports.stacks import TOO_LONG_SECONDS, StackError, add_stacks, stacks_text
from forkmeter_exporter._reports.traffic import traffic_json, traffic_table
from forkmeter_exporter._reports.workers import workers_json, workers_table
from forkmeter_exporter._sentinel.api import COMMANDS, SENTINEL_VERSION, CommandError, Query, command
from forkmeter_exporter._sentinel.text import cluster_table, origin_table, tree_text
from forkmeter_exporter._text import printable


def _node_object(name: str, figures: _nodes.Figures, snapshot: Snapshot) -> dict[str, object]:
    return {
        "resource": name,
        "timestamp": snapshot.now_ms,
        "threadNum": figures.in_flight,
        "passQps": figures.passed,
        "blockQps": figures.blocked,
        "totalQps": figures.total,
        "successQps": figures.finished,
        "exceptionQps": figures.failed,
        "averageRt": int(figures.average_ms),
        "oneMinutePass": figures.minute_passed,
        "oneMinuteBlock": figures.minute_blocked,
        "oneMinuteException": figures.minute_failed,
        "oneMinuteTotal": figures.minute_total,
    }


def tree_json(roots: Iterable[_nodes.TreeNode], snapshot: Snapshot) -> list[dict[str, object]]:
    nodes, path = [], list[str]()
    for depth, node in (each for root in roots for each in root.walk()):
        path[depth:] = [str(uuid.uuid4())]
        parent = {"parentId": path[-2]} if depth else {}
        nodes.append({"id": path[-1], **parent, **_node_object(node.name, node.figures, snapshot)})
    return nodes


def _resource_id(query: Query) -> str:
    if (name := query.get("id")) is None:
        raise CommandError("Invalid parameter: empty clusterNode name")
    return name


@command("tree", "The call tree as text; id= picks an entrance")
def _tree(query: Query) -> str:
    return tree_text(_nodes.call_tree(query.snapshot()).entrances(query.get("id")))


@command("jsonTree", "The call tree as a list of nodes, parents first")
def _json_tree(query: Query) -> list[dict[str, object]]:
    snapshot = query.snapshot()
    return tree_json([_nodes.call_tree(snapshot)], snapshot)


@command("origin", "A table of the callers of resource id=")
def _origin(query: Query) -> str:
    if (wanted := query.get("id")) is None:
        raise CommandError("Command server error: /origin needs id=RESOURCE", 500)
    snapshot = query.snapshot()
    resources = {series.resource for series in snapshot.series}
    # Sentinel's partial match passes over names that start with the text.
    matches = [wanted] if wanted in resources else sorted(name for name in resources if name.find(wanted) > 0)
    if not matches:
        return f"Not find cNode with id {printable(wanted)}"
    return origin_table(matches[0], _nodes.origin_nodes(snapshot, matches[0]))


@command("cnode", "A table of the resources whose names contain id=")
def _cnode(query: Query) -> str:
    wanted = _resource_id(query)
    nodes = _nodes.cluster_nodes(query.snapshot())
    return cluster_table({name: figures for name, figures in nodes.items() if wanted in name})


@command("clusterNode", "Every resource's figures; type=notZero keeps those used in the last minute")
def _cluster_node(query: Query) -> list[dict[str, object]]:
    snapshot, only_used = query.snapshot(), (query.get("type") or "").lower() == "notzero"
    return [
        _node_object(name, figures, snapshot)
        for name, figures in _nodes.cluster_nodes(snapshot).items()
        if figures.minute_total or not only_used
    ]


@command("clusterNodeById", "The figures of resource id=")
def _cluster_node_by_id(query: Query) -> dict[str, object]:
    name, snapshot = _resource_id(query), query.snapshot()
    figures = _nodes.cluster_node(snapshot, name)
    return _node_object(name, figures, snapshot) if figures else {}


@command("systemStatus", "The figures of all inbound calls together")
def _system_status(query: Query) -> dict[str, float]:
    total = _nodes.inbound_total(query.snapshot())
    return {
        "qps": float(total.passed),
        "rqps": float(total.finished),
        "b": float(total.blocked),
        "r": round(total.average_ms, 3),
        "t": total.in_flight,
    }


@command(
    "traffic", "Request codes ranked by bytes; by=resource keeps resources apart, format=json gives JSON"
)
def _ranked_traffic(query: Query) -> object:
    by, format = query.choice("by", "code", "resource"), query.choice("format", "text", "json")
    codes = traffic_by_code(take_snapshot(query.app), by_resource=by == "resource")
    return traffic_json(codes) if format == "json" else traffic_table(codes)


@command("breakdown", "Where each endpoint's time goes; endpoint= picks one, format=json gives JSON")
def _breakdown(query: Query) -> object:
    as_json = query.choice("format", "text", "json") == "json"
    rows, snapshot = read_endpoints(query.app)
    try:
        roots = chosen(rows, query.get("endpoint"))
    except UnknownEndpointError as error:
        raise CommandError(str(error), 404) from None
    found = percentiles_of(rows, snapshot)
    return breakdown_json(roots, found) if as_json else breakdown_text(roots, found)


@command("workers", "Each live worker's calls in flight, with their ages; format=json gives JSON")
def _live_workers(query: Query) -> object:
    workers = workers_json(snapshot := take_snapshot(query.app))
    as_json, text = query.choice("format", "text", "json") == "json", workers_table(workers)
    if query.choice("stacks", "false", "true") == "true":
        if not query.serves_stacks:
            raise CommandError("Stacks over HTTP are off; see --serve-stacks", 403)
        try:
            add_stacks(workers, snapshot, TOO_LONG_SECONDS)
        except StackError as error:
            raise CommandError(str(error), 503) from None
        text += stacks_text(workers, TOO_LONG_SECONDS)
    return workers if as_json else text


@command("version", "The release of Sentinel whose commands these are")
def _version(query: Query) -> str:
    return SENTINEL_VERSION


@command("api", "This list")
def _api(query: Query) -> list[dict[str, str]]:
    return [{"url": f"/{name}", "desc": description} for name, (_, description, _) in COMMANDS.items()]


def _own_addresses() -> Iterator[str]:
    """Each interface's IPv4 address, as netdevice(7) gives it."""
    import fcntl  # which Windows lacks

    get_address = 0x8915  # SIOCGIFADDR
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as asker:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has none
                answer = fcntl.ioctl(asker, get_address, os.fsencode(name).ljust(40, b"\0"))
                yield socket.inet_ntoa(answer[20:24])


@command("basicInfo", "This machine's name and address")
def _basic_info(query: Query) -> dict[str, str]:
    addresses = (address for address in _own_addresses() if not address.startswith("127."))
    return {"machine": socket.gethostname(), "ip": next(addresses, "127.0.0.1")}
