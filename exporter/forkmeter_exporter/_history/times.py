"""Times and spans as operators type them."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from datetime import time as time_of_day

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LATEST = 2**33


def span(text: str) -> int:
    """Seconds, from such as `90s`, `10m` or `1h30m`."""
    if re.fullmatch(r"([0-9]{1,9}[smhdw]){1,5}", text := text.strip()):
        return sum(int(number) * _UNITS[unit] for number, unit in re.findall(r"(\d+)(.)", text))
    raise ValueError(f"{text!r:.60} is not a span such as 90s, 10m, 12h, 30d or 8w")


def is_time_of_day(text: str) -> bool:
    return bool(re.match(r"\s*[0-9]{2}:", text))


def _parse(text: str, now: float) -> float:
    if text == "now":
        return now
    if re.fullmatch(r"[0-9]{9,10}", text):
        return int(text)
    with suppress(ValueError):
        return max(now - span(text), 0)
    text = re.sub("Z$", "+00:00", text)  # for Python 3.10
    if is_time_of_day(text):
        clock = time_of_day.fromisoformat(text)
        today = datetime.combine(datetime.fromtimestamp(now, clock.tzinfo), clock)
        return (today if today.timestamp() <= now else today - timedelta(days=1)).timestamp()
    return datetime.fromisoformat(text).timestamp()


def moment(text: str, now: float | None = None) -> int:
    """A Unix second. A time with no offset is local, and one with no date is the latest there was."""
    with suppress(ValueError, OverflowError):
        if 0 <= (second := int(_parse(text.strip(), time.time() if now is None else now))) < _LATEST:
            return second
    raise ValueError(
        f"{text!r:.60} is not a time such as 10m (ago), 03:12:07, 2026-11-01, 2026-11-01T03:12:07Z or Unix seconds"
    )


def show(second: int) -> str:
    return datetime.fromtimestamp(second).astimezone().isoformat()
