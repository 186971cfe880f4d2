"""What the page's script can ask for: every app's status, and one view of one app."""

import time

from forkmeter_collector._errors import SegmentError
from forkmeter_collector._recent.figures import Place
from forkmeter_collector._recent.recorder import KEPT_MS, Recent, Recorder
from forkmeter_collector._recent.steps import seconds_in
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.query import QuestionError
from forkmeter_exporter._page import status
from forkmeter_exporter._page.compare import comparison
from forkmeter_exporter._page.overview import MOST_ROWS, Tables
from forkmeter_exporter._page.periods import Json, Period, Recorded, Remembered, Unavailable
from forkmeter_exporter._page.resource import resource_json
from forkmeter_exporter._page.rules import rules_json
from forkmeter_exporter._reports.workers import workers_json
from forkmeter_exporter._sentinel.api import CommandError, Query

RANGES = {"15m": 900, "1m": 60, "5m": 300, "1h": 3600, "6h": 21_600, "24h": 86_400, "7d": 604_800}
_VIEWS = "overview", "endpoint", "dependency", "rules", "workers", "deploy"
_HISTORY_LAG_MS = 15_000  # until then a minute may lack its last calls, and would look like a dip
_MOST_CALLS = 10  # of one worker


def status_json(query: Query, recorder: Recorder) -> Json:
    def of_app(app: str) -> Json:
        try:
            return {"name": app, "state": status.state(recorder.recent(app))}
        except SegmentError as error:
            return {"name": app, "trouble": str(error)}

    return {"apps": list(map(of_app, query.apps.names())), "has_history": query.history is not None}


def _screen(query: Query, view: str, recent: Recent, period: Period, remembered: Remembered) -> Json:
    steps = remembered.steps
    if view == "overview":
        tables = Tables(recent, period, query.get("filter") or "", query.get("sort") or "")
        return {
            "findings": status.findings(recent),
            "points": period.points(None),
            "endpoints": tables.of(inbound=True),
            "dependencies": tables.of(inbound=False),
        }
    if view == "rules":
        return {"rules": rules_json(recent, steps), "details_seconds": seconds_in(steps)}
    if view == "workers":
        workers = [each | {"calls": each["calls"][:_MOST_CALLS]} for each in workers_json(recent.now)]
        table = {"rows": workers[: 3 * MOST_ROWS], "hidden": max(len(workers) - 3 * MOST_ROWS, 0)}
        return {"workers": table, "points": remembered.points(None)}
    if view == "deploy":
        wanted = [each for each in recent.deploys if query.get("at") in (None, str(each.at_ms))]
        compared = comparison(period, recent.deploys, wanted[-1]) if wanted else None
        return {"comparison": compared, "points": period.points(None)}
    place = Place(query.get("name") or "", view == "endpoint")
    return resource_json(recent, period, steps, place) | {"rules": rules_json(recent, steps, place)}


def view_json(query: Query, recorder: Recorder) -> Json:
    view, length_ms = query.choice("view", *_VIEWS), 1000 * RANGES[query.choice("range", *RANGES)]
    recent, began = recorder.recent(app := query.app), time.monotonic()
    now_ms, notes = recent.now.now_ms, []
    remembered = Remembered(recent.steps, now_ms - length_ms, now_ms)
    period: Period = remembered
    if length_ms > KEPT_MS:
        period = Recorded(query, app, now_ms - length_ms, now_ms - _HISTORY_LAG_MS)
        notes = query.history.health.troubles() if query.history else []
    try:
        screen = _screen(query, view, recent, period, remembered)
    except (HistoryError, QuestionError, CommandError) as error:
        period, notes = Unavailable(query, app, now_ms - length_ms, now_ms), [str(error)]
        screen = _screen(query, view, recent, period, remembered)
    return screen | {
        "view": view,
        "app": app,
        "has_calls": bool(recent.places),
        "now_ms": now_ms,
        "age_seconds": began - recent.read_at,
        "since_ms": period.since_ms,
        "until_ms": period.until_ms,
        "is_short": period is remembered and remembered.since_ms > now_ms - length_ms + 10_000,
        "is_from_history": period is not remembered,
        "is_unavailable": isinstance(period, Unavailable),
        "notes": notes,
        "deploys": [each._asdict() for each in recent.deploys],
    }
