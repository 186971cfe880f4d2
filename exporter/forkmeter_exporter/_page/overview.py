"""The tables of endpoints and of dependencies. Each has the rows that matter most, and a filter finds the rest."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from forkmeter_collector._recent.figures import Place
from forkmeter_collector._recent.recorder import Recent
from forkmeter_collector._recent.troubles import KINDS
from forkmeter_exporter._page.periods import Json, Period, Summed, failed_share, summary
from forkmeter_exporter._page.status import troubles_of

MOST_ROWS = 100
_MOST_CHILDREN = 20

_SORTS: dict[str, Callable[[Summed], float | None]] = {
    "calls": lambda summed: summed.calls,
    "failed": failed_share,
    "errors": lambda summed: summed.errors,
    "abandoned": lambda summed: summed.abandoned,
    "blocked": lambda summed: summed.blocked,
    "seconds": lambda summed: summed.seconds,
    "p50_ms": lambda summed: summed.percentiles.p50_ms,
    "p95_ms": lambda summed: summed.percentiles.p95_ms,
    "p99_ms": lambda summed: summed.percentiles.p99_ms,
}


class Tables:
    """`sort` is a column, which `-` before it turns round. By default those in trouble come first."""

    def __init__(self, recent: Recent, period: Period, text: str, sort: str) -> None:
        self._recent, self._period, self._figures = recent, period, period.by_place()
        self._words, self._sort = text.casefold().split(), sort
        self._children = defaultdict[str, set[str]](set)
        for step in recent.steps if self._words else ():
            for _, parent, resource in step.rows:
                self._children[parent].add(resource)

    def _matches(self, name: str) -> bool:
        folded = name.casefold()
        return all(word in folded for word in self._words)

    def _below(self, name: str) -> Iterator[tuple[int, str]]:
        seen, waiting = {name}, [(0, name)]
        while waiting and len(seen) <= _MOST_CHILDREN:
            depth, parent = waiting.pop()
            if depth:
                yield depth, parent
            children = sorted(self._children.get(parent, set()) - seen, reverse=True)
            seen.update(children)
            waiting += [(depth + 1, child) for child in children]
        yield from waiting[::-1][:_MOST_CHILDREN]

    def _chosen(self, places: list[Place]) -> list[Place]:
        column, figures, nothing = self._sort.removeprefix("-"), self._figures, self._period.nothing
        sign, troubles = -1 if self._sort.startswith("-") else 1, self._recent.troubles

        def by_trouble(place: Place) -> tuple[Any, ...]:
            worst = KINDS.index(found[0].kind) if (found := troubles.by_place.get(place)) else len(KINDS)
            return worst, -figures.get(place, nothing).seconds, place

        def by_column(place: Place) -> tuple[Any, ...]:
            value = _SORTS[column](figures[place]) if place in figures else None
            return value is None, -sign * (value or 0), place

        if column == "name":
            return (heapq.nsmallest if sign > 0 else heapq.nlargest)(MOST_ROWS, places)
        if column == "in_flight":
            return heapq.nsmallest(
                MOST_ROWS, places, lambda place: (-sign * troubles.in_flight.get(place, (0,))[0], place)
            )
        return heapq.nsmallest(MOST_ROWS, places, by_column if column in _SORTS else by_trouble)

    def row(self, place: Place, depth: int = 0) -> Json:
        count, oldest = self._recent.troubles.in_flight.get(place, (0, None))
        return (
            place._asdict()
            | summary(self._figures.get(place, self._period.nothing), self._period.seconds)
            | {"depth": depth, "in_flight": count, "oldest_seconds": oldest}
            | {"troubles": troubles_of(self._recent, place)}
        )

    def of(self, *, inbound: bool) -> Json:
        known = self._recent.places
        every = (*known, *(place for place in self._figures if place not in known))
        places = [place for place in every if place.inbound == inbound]
        if self._words:
            places = [place for place in places if self._matches(place.resource)]
        chosen, rows = self._chosen(places), []
        for place in chosen:
            rows.append(self.row(place))
            for depth, name in self._below(place.resource) if len(rows) < 3 * MOST_ROWS else ():
                rows.append(self.row(place_of(name, self._recent), depth))
        return {"rows": rows, "hidden": len(places) - len(chosen)}


def place_of(inner_resource: str, recent: Recent) -> Place:
    """A row of the breakdown does not say which way its call went."""
    is_inbound = (
        Place(inner_resource, False) not in recent.places and Place(inner_resource, True) in recent.places
    )
    return Place(inner_resource, is_inbound)


def split_table(parts: Mapping[str, Summed], seconds: float | None) -> Json:
    names = heapq.nlargest(MOST_ROWS // 4, parts, lambda name: parts[name].calls + parts[name].blocked)
    return {
        "rows": [{"name": name} | summary(parts[name], seconds) for name in names],
        "hidden": len(parts) - len(names),
    }
