"""Each resource before a deploy and after it, those that got worst first."""

import heapq
from collections.abc import Sequence

from forkmeter_collector._recent.deploys import Deploy
from forkmeter_collector._recent.figures import Place
from forkmeter_exporter._page.overview import MOST_ROWS
from forkmeter_exporter._page.periods import Json, Period, Summed, failed_share, summary

# Less than this is noise.
_FEWEST_CALLS, _FEWEST_FAILURES = 5, 3
_MORE_FAILURES, _SLOWER_TIMES, _SLOWER_SECONDS = 0.02, 1.5, 0.005


def _worsening(before: Summed, after: Summed) -> tuple[float, float]:
    """The rise in the share of failures, and how many times longer a call takes. Each is 0 unless it is clear."""
    was, now = failed_share(before) or 0, failed_share(after) or 0
    fails = after.errors + (after.abandoned or 0) >= _FEWEST_FAILURES and now >= max(
        2 * was, was + _MORE_FAILURES
    )
    if min(before.calls, after.calls) < _FEWEST_CALLS or not before.seconds:
        return (now - was) * (fails and before.calls >= _FEWEST_CALLS), 0
    old, new = before.seconds / before.calls, after.seconds / after.calls
    return (now - was) * fails, new / old * (new >= max(_SLOWER_TIMES * old, old + _SLOWER_SECONDS))


def comparison(period: Period, deploys: Sequence[Deploy], deploy: Deploy) -> Json:
    """Each side ends at the next deploy, or at the range's edge. The moment of the deploy itself is left out."""
    earlier = max((each.at_ms for each in deploys if each.at_ms < deploy.at_ms), default=0)
    later = min((each.after_ms for each in deploys if each.at_ms > deploy.at_ms), default=period.until_ms)
    sides = period.between(earlier, deploy.after_ms), period.between(deploy.at_ms, later)
    before, after = (side.by_place() for side in sides)

    def both(place: Place) -> tuple[Summed, Summed]:
        return before.get(place, period.nothing), after.get(place, period.nothing)

    def row(old: Summed, new: Summed) -> Json:
        fails, slower = _worsening(old, new)
        return {
            "before": summary(old, sides[0].seconds),
            "after": summary(new, sides[1].seconds),
            "fails_more": bool(fails),
            "times_slower": slower,
        }

    places = before.keys() | after.keys()
    chosen = heapq.nlargest(
        MOST_ROWS,
        places,
        lambda place: (*_worsening(*both(place)), place.inbound, both(place)[1].seconds, place),
    )
    return {
        "deploy": deploy._asdict(),
        "sides": [{"since_ms": side.since_ms, "until_ms": side.until_ms} for side in sides],
        "requests": row(*(side.requests() for side in sides)),
        "rows": [place._asdict() | row(*both(place)) for place in chosen],
        "hidden": len(places) - len(chosen),
    }
