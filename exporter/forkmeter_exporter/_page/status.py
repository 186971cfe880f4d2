"""Each app's state in the last minute, and the findings that explain it."""

from forkmeter_collector._health import degradations
from forkmeter_collector._recent import steps as stepped
from forkmeter_collector._recent.figures import Place
from forkmeter_collector._recent.recorder import Recent
from forkmeter_collector._recent.troubles import KINDS, NOW_MS
from forkmeter_collector._staffing import count_workers, live_versions
from forkmeter_exporter._page.periods import Json, of_load, summary

_MOST_FINDINGS = 8


def troubles_of(recent: Recent, place: Place) -> list[Json]:
    return [trouble._asdict() for trouble in recent.troubles.by_place.get(place, ())]


def state(recent: Recent) -> Json:
    troubles = recent.troubles
    return {
        "states": troubles.states,
        "workers": count_workers(recent.now),
        "versions": live_versions(recent.now),
        "waiting": troubles.waiting,
        **summary(troubles.load.requests, troubles.seconds),
        **of_load(troubles.load),
    }


def findings(recent: Recent) -> Json:
    """Refusals are told by rule, since that is what one would change."""
    now, minute = recent.now, stepped.since(recent.steps, recent.now.now_ms - NOW_MS)
    kinds = {
        (place.resource, each.kind) for place, found in recent.troubles.by_place.items() for each in found
    }
    # An inner call whose own inner call has the same trouble only passes that on.
    passing_on = {
        (parent, kind)
        for step in minute
        if kinds
        for _, parent, resource in step.rows
        for kind in KINDS
        if (resource, kind) in kinds and parent != resource
    }
    troubled = sorted(
        (
            (KINDS.index(trouble.kind), not place.inbound, -trouble.figure, place, trouble)
            for place, troubles in recent.troubles.by_place.items()
            for trouble in troubles
            if trouble.kind != "refusing"
            and place in recent.places
            and (place.inbound or (place.resource, trouble.kind) not in passing_on)
        ),
    )
    refused = stepped.refusals_in(minute)
    return {
        "places": [place._asdict() | trouble._asdict() for *_, place, trouble in troubled[:_MOST_FINDINGS]],
        "hidden": max(len(troubled) - _MOST_FINDINGS, 0),
        "rules": [
            rule._asdict() | {"count": count} for rule, count in refused.most_common(3) if not rule.is_dry
        ],
        "degraded": [{"fault": reason.fault, "cure": reason.cure} for reason in degradations(now)],
        "switched_on": now.switched_on,
    }
