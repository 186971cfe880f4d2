"""Send the totals at every interval, from a thread of its own.

They are cumulative, so nothing is queued. A request is tried again only until the next push is due, which has all
that it had.
"""

import gzip
import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader

from forkmeter._formats.family import Family
from forkmeter_exporter._otlp.requests import partial_success, requests_for, status_message
from forkmeter_exporter._otlp.settings import Settings
from forkmeter_exporter._text import printable

_logger = logging.getLogger("forkmeter.otlp")

_PROTOBUF = "application/x-protobuf"
_WORTH_REPEATING = (429, 502, 503, 504)
_TOO_LARGE = 413
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.5, 30, 3600
_LARGEST_REQUEST, _LARGEST_ANSWER = 2**20, 2**16
_LAST_PUSH_SECONDS = 5


class _Failure(Exception):
    def __init__(self, message: str, *, may_repeat: bool, retry_after: float = 0) -> None:
        super().__init__(message)
        self.may_repeat, self.retry_after = may_repeat, retry_after


def _retry_after(header: str) -> float:
    with suppress(InvalidHeader, ValueError, OverflowError):
        return min(urllib3.Retry().parse_retry_after(header), _LONGEST_RETRY_AFTER)
    return 0


class Pusher:
    def __init__(self, settings: Settings, read: Callable[[], list[Family]]) -> None:
        self._settings, self._read = settings, read
        self._pool = urllib3.PoolManager(ssl_context=settings.tls, retries=False, timeout=settings.timeout)
        self._headers = urllib3.HTTPHeaderDict({"User-Agent": "forkmeter"})
        self._headers.update({**settings.headers, "Content-Type": _PROTOBUF})
        if settings.gzips:
            self._headers["Content-Encoding"] = "gzip"
        self._size, self._pause, self._not_before = _LARGEST_REQUEST, _FIRST_PAUSE, 0.0
        self._requests, self._rejected = dict.fromkeys(("accepted", "failed"), 0), 0
        self._trouble: str | None = None
        self._last_remark = ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        _logger.info("pushing to %s every %g s", printable(self._settings.place), self._settings.interval)
        self._thread.start()

    def stop(self) -> None:
        """Push once more, unless that takes long."""
        self._stopping.set()
        self._thread.join(_LAST_PUSH_SECONDS)

    def troubles(self) -> list[str]:
        return (
            [printable(f"cannot push to {self._settings.place}: {trouble}")]
            if (trouble := self._trouble)
            else []
        )

    def families(self) -> list[Family]:
        up = Family(
            "forkmeter_otlp_up", "gauge", "0 if the last push failed, even in part. The log says why.", []
        )
        up.add_rows([(int(not self._trouble),)])
        requests = Family("forkmeter_otlp_requests", "counter", "Requests to the receiver.", [], ("outcome",))
        requests.add_rows(self._requests.items())
        rejected = Family(
            "forkmeter_otlp_rejected_points", "counter", "Points that it left out of accepted ones.", []
        )
        rejected.add_rows([(self._rejected,)])
        return [up, requests, rejected]

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last, due = self._stopping.is_set(), time.monotonic() + self._settings.interval
            try:
                self._push(due)
            except Exception as error:
                self._report(repr(error))
            self._stopping.wait(max(due, self._not_before) - time.monotonic())

    def _push(self, due: float) -> None:
        trouble = None
        for request in requests_for(self._read(), self._settings.attributes, time.time_ns(), self._size):
            try:
                trouble = (
                    self._deliver(gzip.compress(request, 1) if self._settings.gzips else request, due)
                    or trouble
                )
            except _Failure as failure:
                trouble = str(failure)
                if failure.may_repeat:
                    break
        self._report(trouble)

    def _deliver(self, body: bytes, due: float) -> str | None:
        """Returns what is wrong, if only some of it was taken."""
        if time.monotonic() < self._not_before and self._trouble:
            raise _Failure(self._trouble, may_repeat=True)
        while True:
            try:
                answer = self._send(body)
                break
            except _Failure as failure:
                self._requests["failed"] += 1
                if not failure.may_repeat:
                    raise
                self._report(str(failure))
                self._not_before = time.monotonic() + failure.retry_after
                pause = max(self._pause * random.uniform(0.5, 1.5), failure.retry_after)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                if time.monotonic() + pause >= due or self._stopping.wait(pause):
                    raise
        self._requests["accepted"] += 1
        self._pause = _FIRST_PAUSE
        rejected, remark = partial_success(answer)
        self._rejected += rejected
        if rejected:
            return f"it rejects some points: {remark:.300}"
        if remark and remark != self._last_remark:
            _logger.warning("the receiver remarks: %s", printable(remark[:300]))
            self._last_remark = remark
        return None

    def _send(self, body: bytes) -> bytes:
        try:
            response = self._pool.request(
                "POST",
                self._settings.url.url,
                body=body,
                headers=self._headers,
                redirect=False,
                preload_content=False,
            )
            with closing(response):
                answer = response.read(_LARGEST_ANSWER)
        except HTTPError as error:
            raise _Failure(f"{error.__cause__ or error!s:.200}", may_repeat=True) from None
        if 200 <= response.status < 300:
            return answer
        if response.status == _TOO_LARGE:
            self._size //= 2
        is_status = response.headers.get("Content-Type", "").startswith(_PROTOBUF)
        cause = status_message(answer) if is_status else answer.decode(errors="replace").strip()
        raise _Failure(
            f"it answers {response.status} {cause:.200}".strip(),
            may_repeat=response.status in _WORTH_REPEATING,
            retry_after=_retry_after(response.headers.get("Retry-After", "0")),
        )

    def _report(self, trouble: str | None) -> None:
        """A cause may differ in its numbers each time, so only a change in its first words is logged."""
        before, self._trouble = self._trouble, trouble
        if trouble and trouble.split()[:3] != (before or "").split()[:3]:
            _logger.error("%s", *self.troubles())
        elif before and not trouble:
            _logger.info("pushing works again")
