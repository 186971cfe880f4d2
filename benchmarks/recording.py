"""The cost of one call."""

from contextlib import nullcontext

import forkmeter.testing
from benchmarks import peer
from benchmarks.measure import report_cost, report_faster, seconds_each

CALL = "with entry(resource, origin=origin, request_code=code): pass"
NAMES = {"entry": forkmeter.entry, "resource": "/orders/<id>", "origin": "mobile", "code": "GET"}

if __name__ == "__main__":
    with forkmeter.testing.App(real_clock=True) as app:
        names = NAMES | peer.NAMES | {"nullcontext": nullcontext}
        ours, theirs, empty = seconds_each(CALL, peer.CALL, "with nullcontext(): pass", names=names)
        assert app.figures("/orders/<id>").calls > 0
    report_faster("One call: count, duration and in-flight gauge", ours, peer.NAME, theirs, at_least=25)
    report_cost("One call", ours, "an empty `with nullcontext()`", empty)
