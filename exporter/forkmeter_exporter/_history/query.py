"""Answer "how much, by what, between when and when?" from an index."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from operator import add

from forkmeter_collector import _durations
from forkmeter_collector._documents import MINUTE
from forkmeter_collector._durations import Percentiles
from forkmeter_exporter._history import times
from forkmeter_exporter._history.documents import FIELD_NAME, LABELS, STEPS, SUMS, TAG, Rated
from forkmeter_exporter._history.parts import Group, Index, Selection, Sum

MOST_ROWS = 100_000
FILTERS = ("host", "app", "resource", "origin", "request_code")
FIGURES = ("calls", "errors", "blocked", "average_ms", "received", "sent", "price")

_MOST_GROUPINGS = 8
_LONGEST_BY_SECOND = 86_400

Row = dict[str, str | int | float | bool | None]


class QuestionError(ValueError):
    """The question has no answer as it stands."""


def time_range(since: str, until: str | None, now: float) -> tuple[int, int]:
    """From the first second, up to but without the second."""
    try:
        first, end = times.moment(since, now), int(now) + 1 if until is None else times.moment(until, now)
        if until and end <= first and times.is_time_of_day(until):  # it is yet to come, not yesterday's
            end = times.moment(until, now + 12 * 3600)
    except ValueError as error:
        raise QuestionError(str(error)) from None
    if first >= end:
        raise QuestionError(f"since ({times.show(first)}) must be before until ({times.show(end)})")
    return first, end


def groupings(texts: Iterable[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(filter(None, (name.strip() for text in texts for name in text.split(",")))))
    for name in names:
        if not re.match(FIELD_NAME, name) or name in (*SUMS, *FIGURES):
            known = ", ".join((*LABELS, *STEPS, TAG))
            raise QuestionError(f"cannot group by {name!r:.60}; there are {known}, and the patterns' fields")
    if len(names) > _MOST_GROUPINGS:
        raise QuestionError(f"cannot group by more than {_MOST_GROUPINGS} things")
    return names


@dataclass(frozen=True)
class Question:
    since: int
    until: int
    labels: Mapping[str, str]
    by: Sequence[str]

    def __post_init__(self) -> None:
        if "second" in self.by and self.until - self.since > _LONGEST_BY_SECOND + 1:
            raise QuestionError(
                "grouping by second covers at most a day; narrow the time, or group by minute"
            )

    @property
    def columns(self) -> Sequence[str]:
        """A pattern's field may have the name of a percentile, and then takes its place."""
        return tuple(dict.fromkeys((*self.by, *FIGURES, *Percentiles._fields)))


def _part(rated: Rated, first: int, end: int) -> list[float]:
    """The sums of some seconds of a minute. Its bytes are shared out by calls, so adjacent parts add up."""
    document = rated.document
    counts = [sum(column[first:end]) for column in document.seconds.columns]
    calls, before = document.seconds.calls, sum(document.seconds.calls[:first])
    if whole := sum(calls):
        received, sent = (
            amount * (before + counts[2]) // whole - amount * before // whole
            for amount in (document.received, document.sent)
        )
    else:
        received, sent = (0, 0) if first else (document.received, document.sent)
    return [*counts, received, sent, rated.rate.price(counts[2], received + sent)]


def _values(rated: Rated, name: str, second: int) -> Sequence[str | int | bool]:
    if name in LABELS:
        return [getattr(rated.document, name)]
    if name in STEPS:
        return [second - second % STEPS[name]]
    return (rated.rate.tags or [""]) if name == TAG else [rated.rate.fields.get(name, "")]


def _by_scanning(index: Index, question: Question, since: int, until: int) -> Iterator[Sum]:
    for rated in index.scan(Selection(since - since % MINUTE, until, question.labels)):
        start = rated.document.start
        first, end = max(since - start, 0), min(until - start, MINUTE)
        step, calls = 1 if "second" in question.by else MINUTE, rated.document.seconds.calls
        # Durations are kept by the minute, so they are of use only where all its calls are asked for.
        durations = rated.document.durations if step > 1 and sum(calls[first:end]) == sum(calls) else b""
        for at in range(first, end, step):
            if any(sums := _part(rated, at, min(at + step, end))):
                for group in product(*(_values(rated, name, start + at) for name in question.by)):
                    yield Sum(group, sums, durations)


def _pieces(index: Index, question: Question) -> Iterator[Sum]:
    """The index adds up whole minutes. The seconds at either end are taken from the documents."""
    since, until = question.since, question.until
    first, end = since + -since % MINUTE, until - until % MINUTE
    if first >= end or "second" in question.by:
        yield from _by_scanning(index, question, since, until)
        return
    yield from index.sums(Selection(first, end, question.labels), question.by)
    for edge in ((since, first), (end, until)):
        if edge[0] < edge[1]:
            yield from _by_scanning(index, question, *edge)


def answer(index: Index, question: Question) -> list[Row]:
    """One row per group: in order of time if that is grouped by, and then the most calls first."""
    groups: dict[Group, Sequence[float]] = {}
    durations: dict[Group, bytes] = {}
    for group, sums, more in _pieces(index, question):
        if more:
            durations[group] = _durations.add((durations[group], more)) if group in durations else more
        groups[group] = list(map(add, groups[group], sums)) if group in groups else sums
        if len(groups) > MOST_ROWS:
            raise QuestionError(f"the answer has over {MOST_ROWS} rows; narrow the time, or group by less")
    steps = [at for at, name in enumerate(question.by) if name in STEPS]
    ordered = sorted(groups.items(), key=lambda item: ([item[0][at] for at in steps], -item[1][2], item[0]))
    return [
        _row(question.by, group, dict(zip(SUMS, sums, strict=True)), durations.get(group, b""))
        for group, sums in ordered
    ]


def _percentiles(durations: bytes, calls: int, microseconds: float) -> Percentiles:
    """None of them unless the durations cover most of the calls, and of their time, lest a spike be left out."""
    if not (durations and calls):
        return Percentiles()
    counts = _durations.unpack(durations)
    found = _durations.percentiles(counts)
    if found.percentile_calls >= calls:  # those of an open minute can be a moment ahead
        return found._replace(percentile_calls=calls)
    covered = sum(count * max(_durations.middle(bucket) * 1e6, 1) for bucket, count in counts.items())
    return found if 2 * found.percentile_calls > calls and 2 * covered > microseconds else Percentiles()


def _row(by: Sequence[str], group: Group, sums: Mapping[str, float], durations: bytes) -> Row:
    figures: Row = {name: int(value) for name, value in sums.items()}
    figures["average_ms"] = round(sums["microseconds"] / sums["calls"] / 1000, 3) if sums["calls"] else 0.0
    figures["price"] = float(f"{sums['price']:.12g}")
    labels = {
        name: times.show(int(value)) if name in STEPS else value
        for name, value in zip(by, group, strict=True)
    }
    percentiles = _percentiles(durations, int(sums["calls"]), sums["microseconds"])._asdict()
    return (
        labels
        | {name: figures[name] for name in FIGURES}
        | {name: value for name, value in percentiles.items() if name not in labels}
    )


def notes(question: Question, rows: Sequence[Row]) -> Iterator[str]:
    """What could explain an answer, or a column, that looks empty."""
    if not rows:
        yield f"nothing matches from {times.show(question.since)} to {times.show(question.until)}"
    for name in question.by if rows else ():
        if name not in (*LABELS, *STEPS) and not any(row[name] for row in rows):
            yield f"no pattern gave these calls the field {name!r}; see --rates and `forkmeter history reapply`"
    if "second" not in question.by and any(row["calls"] and row["percentile_calls"] == 0 for row in rows):
        yield (
            "some rows have no percentiles, since too few of their durations are known; "
            "these are kept by the whole minute, and not for forkmeter 0.1.0"
        )
