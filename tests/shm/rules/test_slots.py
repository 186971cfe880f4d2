import pytest

import forkmeter
from tests.support.calls import admitted, call, hold
from tests.support.metrics import scrape


class Recorder:
    def __init__(self, name, seen):
        self.name, self.seen = name, seen

    def entry(self, call):
        self.seen.append(self.name)

    def exit(self, call):
        self.seen.append(f"{self.name} {call.outcome}")


def test_slots_run_in_order_among_the_built_in_ones_and_exit_in_reverse(app):
    seen = []
    forkmeter.add_slot(Recorder("late", seen))
    forkmeter.add_slot(Recorder("early", seen), order=-6500)
    forkmeter.load_rules("flow", [{"resource": "a", "count": 2}])

    admitted("a")
    forkmeter.entry("a")
    admitted("a")

    assert seen == [
        *["early", "late", "late finished", "early finished"],
        *["early", "late", "late abandoned", "early abandoned"],
        *["early", "early blocked"],
    ]
    assert [name for _, name in forkmeter.slots()] == [
        *["node selector", "cluster builder", "statistics", "Recorder"],
        *["authority", "system", "param", "flow", "degrade", "Recorder"],
    ]


def test_a_slot_reads_the_call_and_its_nodes_figures_from_all_workers(app, children):
    class Keeper:
        def entry(self, call):
            call.node_then = call.node

        def exit(self, call):
            self.call = call

    worker = children.fork()
    worker.run(admitted, "a", 3, True)
    worker.run(hold, "a")
    forkmeter.add_slot(keeper := Keeper())
    with forkmeter.context("web", "mobile"), forkmeter.entry("a", request_code=7, count=2, args=[1]) as entry:
        entry.response_code = 500
        entry.fail()
        app.advance(ms=5)

    seen = keeper.call
    assert (seen.resource, seen.origin, seen.context, seen.request_code, seen.count, seen.args) == (
        ("a", "mobile", "web", 7, 2, [1])
    )
    assert (seen.seconds, seen.failed, seen.response_code) == (0.005, True, 500)
    assert (seen.node_then.in_flight, seen.node_then.passed, seen.node_then.errors) == (1, 4, 3)


def test_a_slots_refusal_is_counted_under_its_kind_and_undoes_the_rules_before_it(app):
    class Quota:
        def entry(self, call):
            if call.origin == "greedy":
                raise forkmeter.Blocked("monthly quota")

    forkmeter.add_slot(Quota())
    forkmeter.load_rules("flow", [{"resource": "a", "count": 1}, {"resource": "a", "count": 1, "grade": 0}])
    with pytest.raises(forkmeter.Blocked, match="'a' was blocked"):
        forkmeter.entry("a", origin="greedy")

    assert (admitted("a"), scrape(app.name).by("kind", "blocked_total")) == (1, {"monthly quota": 1})


def test_a_slot_that_fails_is_logged_once_and_calls_go_on(app, caplog):
    class Broken:
        def entry(self, call):
            raise KeyError

        def exit(self, call):
            raise forkmeter.Blocked("too late")

    forkmeter.add_slot(Broken())
    with pytest.raises(ZeroDivisionError), forkmeter.entry("a"):
        raise ZeroDivisionError

    assert (admitted("a", 3), app.figures().errors, len(caplog.records)) == (3, 1, 2)


def test_a_slot_may_make_entries_of_its_own(app):
    class Auditor:
        def entry(self, _):
            call("audit.write")

    forkmeter.add_slot(Auditor())
    call("a")

    assert (app.figures("a").calls, app.figures("audit.write").calls) == (1, 1)


@pytest.mark.parametrize("slot", [print, Recorder])
def test_what_is_no_slot_is_refused(slot):
    with pytest.raises(TypeError, match="a slot must be an object"):
        forkmeter.add_slot(slot)
