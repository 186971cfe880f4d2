"""Compare an answer with a recorded one, after making both independent of order, ids and padding."""

import re

import pytest

RT = 0.001


def _nested(rows):
    """Rows of (depth, name, value), parents first, as nested lists with siblings sorted by name."""
    top = []
    path = [top]
    for depth, name, value in rows:
        children = []
        path[depth].append((name, value, children))
        path[depth + 1 :] = [children]
    return top


def _flat(nodes, depth=0):
    for name, value, children in sorted(nodes, key=lambda node: node[0]):
        yield depth, name, value
        yield from _flat(children, depth + 1)


def _tree(text, rt):
    body, legend = text.split("\r\n\r\n")
    rows = []
    for line in body.splitlines():
        dashes, entrance, name, before, time, after = re.fullmatch(
            r"(-*)(EntranceNode: )?(.*)(\(t:.* rt:)(\S+)( .*)", line
        ).groups()
        rows.append((len(dashes), name, (entrance, before, rt(float(time)), after)))
    return list(_flat(_nested(rows))), legend


def _row(line, rt):
    """Sentinel lets a long time run into the passes after it, which are the total less the blocks."""
    rates = r"(?:\d+\.0 +){4}" if re.search(r"\.0 *$", line) else r"(?:\d+\.0 +){3}"
    name, threads, rates, middle, blocked, total, errors = re.fullmatch(
        rf"\d+ +(.*?) +(\d+) +({rates})(\d+\.\d+(?: +\d+)?) +(\d+) +(\d+)((?: +\d+\.0)?) *", line
    ).groups()
    passed = str(int(total) - int(blocked))
    assert middle.endswith(passed), line
    return (
        name,
        threads,
        rates.split(),
        rt(float(middle.removesuffix(passed))),
        blocked,
        total,
        errors.strip(),
    )


def _table(text, rt):
    before, found, rest = text.partition("idx ")
    if not found:
        return text
    heading, *rows = rest.splitlines()
    return before, heading.replace(" ", ""), sorted((_row(row, rt) for row in rows), key=lambda row: row[0])


def _json_tree(nodes, tolerant):
    depths, rows = {None: -1}, []
    for node in map(dict, nodes):
        depth = depths[node.pop("id")] = depths[node.pop("parentId", None)] + 1
        if depth < 2 and tolerant:
            node["averageRt"] = pytest.approx(node["averageRt"], abs=1)
        rows.append((depth, node["resource"], node))
    return list(_flat(_nested(rows)))


def _without_timestamps(data):
    if isinstance(data, list):
        return list(map(_without_timestamps, data))
    return {key: value for key, value in data.items() if key != "timestamp"}


def _near(value):
    return pytest.approx(value, abs=RT)


def compare(step, response, where):
    command = step["path"].partition("?")[0]
    if "lines" in step:
        ours, recorded = response.text, "\n".join(step["lines"])
        if parse := {"/tree": _tree, "/origin": _table, "/cnode": _table}.get(command):
            ours, recorded = parse(ours, float), parse(recorded, _near)
        if parse is _table and not isinstance(ours, str):
            # Sentinel stops after row number 30, and /cnode numbers its m rows from m + 1.
            shown = len(ours[2])
            cut = min(shown, 30) if command == "/origin" else min(shown, 30 - shown) if shown < 30 else shown
            assert len(recorded[2]) == cut, where
            names = {row[0] for row in recorded[2]}
            ours = (*ours[:2], [row for row in ours[2] if row[0] in names])
    else:
        ours, recorded = _without_timestamps(response.json), step["data"]
        if command == "/jsonTree":
            ours, recorded = _json_tree(ours, False), _json_tree(recorded, True)
        elif command == "/clusterNode":
            ours.sort(key=lambda node: node["resource"])
        elif command == "/systemStatus":
            recorded = recorded | {"r": _near(recorded["r"])}
    assert ours == recorded, f"{where}\n{ours}\n{recorded}"
