"""Where each endpoint's time goes, as text and as JSON."""

from collections.abc import Iterator, Mapping, Sequence

from forkmeter_collector._breakdown import OUTSIDE, Branch, Rows, Totals, breakdown
from forkmeter_collector._durations import Percentiles
from forkmeter_exporter._text import printable

_MANY_CALLS = 10  # for each call of the parent, from which on they are pointed out
_BAR = 10
_MOST_NAMED = 20
_NEARLY_ALL = 0.001  # a few calls can finish while the figures are being read


class UnknownEndpointError(LookupError):
    pass


def chosen(rows: Rows, endpoint: str | None) -> list[Branch]:
    if endpoint is None:
        return breakdown(rows)
    if its_rows := {key: totals for key, totals in rows.items() if key.endpoint == endpoint}:
        return breakdown(its_rows)
    known = [root.resource for root in breakdown(rows) if root.resource != OUTSIDE]
    others = f"; there are {', '.join(known[:_MOST_NAMED])}{' and more' * (len(known) > _MOST_NAMED)}"
    raise UnknownEndpointError(
        printable(f"no request of {endpoint!r:.80} has finished{others * bool(known)}")
    )


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _branch_json(branch: Branch, requests: Totals) -> dict[str, object]:
    totals = branch.totals
    return {
        "resource": branch.resource,
        "calls": totals.calls,
        "errors": totals.errors,
        "seconds": totals.seconds,
        "calls_per_request": _ratio(totals.calls, requests.calls),
        "seconds_per_request": _ratio(totals.seconds, requests.calls),
        "share": None if branch.is_recursive else _ratio(totals.seconds, requests.seconds),
        "recursive": branch.is_recursive,
        "has_other_parents": branch.has_other_parents,
        "inner": [_branch_json(each, requests) for each in branch.inner],
    }


def breakdown_json(
    roots: Sequence[Branch], percentiles: Mapping[str, Percentiles]
) -> list[dict[str, object]]:
    return [
        {
            "endpoint": root.resource,
            "requests": root.totals.calls,
            "errors": root.totals.errors,
            "seconds": root.totals.seconds,
            "seconds_per_request": _ratio(root.totals.seconds, root.totals.calls),
            "own_seconds": root.totals.own_seconds,
            "own_seconds_per_request": _ratio(root.totals.own_seconds, root.totals.calls),
            "own_share": _ratio(root.totals.own_seconds, root.totals.seconds),
            **percentiles.get(root.resource, Percentiles())._asdict(),
            "inner": [_branch_json(each, root.totals) for each in root.inner],
        }
        for root in roots
    ]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.{1 if value >= 1 else 2}f}"


def _time(seconds: float) -> str:
    if seconds >= 10:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1000:,.{2 if seconds < 0.001 else 1}f} ms"


def _calls(calls: float) -> str:
    return "<0.01" if 0 < calls < 0.01 else _number(calls)


def notes_on(branch: Branch) -> Iterator[str]:
    totals = branch.totals
    if (branch.calls_per_parent or 0) >= _MANY_CALLS and not branch.is_recursive:
        yield f"N+1? {_number(branch.calls_per_parent or 0)} calls for each one above"
    if totals.errors:
        yield f"{totals.errors:,} of {totals.calls:,} failed"
    if branch.is_recursive:
        yield "recursive"
    elif branch.is_cut:
        yield "continued below"
    elif branch.has_other_parents:
        yield (
            "with the inner calls from its other places"
            if branch.inner
            else "its inner calls are listed once"
        )


def _line(name: str, calls: str, seconds: float | None, root: Branch, notes: str = "") -> tuple[str, ...]:
    requests = root.totals
    if seconds is None:
        return name, calls, "", "", "", notes
    share = _ratio(seconds, requests.seconds)
    bar = "" if share is None else "#" * round(min(share, 1) * _BAR)
    return (
        name,
        calls,
        _time(seconds / (requests.calls or 1)),
        "" if share is None else f"{share:.0%}",
        bar,
        notes,
    )


def _lines(root: Branch) -> Iterator[tuple[str, ...]]:
    requests = root.totals.calls
    yield "", *(("calls/req", "time/req", "share") if requests else ("calls", "time", "")), "", ""
    for depth, branch in root.walk():
        has_row = branch.totals != Totals()
        calls = _calls(branch.totals.calls / (requests or 1)) if has_row else ""
        seconds = branch.totals.seconds if has_row and not branch.is_recursive else None
        yield _line(
            "  " * depth + printable(branch.resource), calls, seconds, root, "; ".join(notes_on(branch))
        )
    if requests:
        yield _line("(own time)", "", root.totals.own_seconds, root)


def _percentiles(found: Percentiles, requests: int) -> str:
    p50, p95, p99, calls = found
    if p50 is None or p95 is None or p99 is None:
        return ""
    others = f" (of {calls:,} call{'s' * (calls != 1)})" * (abs(calls - requests) > _NEARLY_ALL * requests)
    return f"; p50 {_rounded(p50)}, p95 {_rounded(p95)}, p99 {_rounded(p99)}{others}"


def _rounded(ms: float) -> str:
    """To three digits, since a percentile is no surer."""
    value, unit = (ms / 1000, "s") if ms >= 1000 else (ms, "ms")
    return f"{float(f'{value:.3g}'):,g} {unit}"


def _heading(root: Branch, percentiles: Percentiles) -> str:
    calls, errors, seconds, *_ = root.totals
    if root.resource == OUTSIDE:
        return "Outside any request"
    if not calls:
        return f"{printable(root.resource)}: no request has finished"
    failed = f", {errors:,} failed" if errors else ""
    requests = f"{calls:,} request{'s' * (calls != 1)}, {_time(seconds / calls)} each"
    return f"{printable(root.resource)}: {requests}{failed}{_percentiles(percentiles, calls)}"


def _table(root: Branch, percentiles: Percentiles) -> str:
    lines = list(_lines(root))
    names = max(24, *(len(line[0]) for line in lines))
    rows = (
        f"  {name:<{names}} {calls:>9} {time:>11} {share:>6}  {bar:<{_BAR}}  {notes}".rstrip()
        for name, calls, time, share, bar, notes in lines
    )
    return "".join(f"{row}\n" for row in (_heading(root, percentiles), *rows))


def breakdown_text(roots: Sequence[Branch], percentiles: Mapping[str, Percentiles]) -> str:
    tables = (_table(root, percentiles.get(root.resource, Percentiles())) for root in roots)
    return "\n".join(tables) or "no request or inner call has finished\n"
