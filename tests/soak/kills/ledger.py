"""What the segment must show, by the victims' own notes. Only a job that a signal has cut into is in doubt."""

from collections import Counter

from forkmeter import _native
from tests.soak.kills.work import CALLS, COUNTING, JOBS, LIMITS, ORDERS, figures_of

_OUTCOMES = [figures_of(job, outcome) for job in JOBS for outcome in ("ended", "blocked")]
_DOUBTS = [
    [each for outcome in ("ended", "blocked", "abandoned") for each in figures_of(job, outcome)]
    for job in JOBS
]
_LIMITED = {job: call.resource for job, call in enumerate(CALLS) if call.limit}
FIGURES = {figure for figures in _DOUBTS for figure in figures}


def glance(segment, descriptor):
    """The ledger's figures and the calls in flight, in a tenth of the time that the collector takes."""
    figures, in_flight, reading = dict.fromkeys(FIGURES, 0), 0, segment.read(False)
    for series in reading.retired:
        figures["durations", series.resource] += series.buckets[-1]
    for series in reading.series:
        resource = series.resource
        in_flight += series.in_flight
        if resource == _native.OVERFLOW or series.origin == _native.OVERFLOW:
            assert not series.last_second, f"nobody has made room for new series of {resource}"
            continue
        figures["durations", resource] += series.buckets[-1]
        if resource != "shop":
            origin = series.origin
            for code, count in series.calls:
                figures["calls", resource, origin, code] += count
            for _, count in series.blocked:
                figures["blocked", resource, origin] += count
            figures["sent", resource, origin] += series.sent
            figures["abandoned", resource, origin] += series.abandoned
            if series.errors:
                figures["errors", resource, origin] += series.errors
    figures[ORDERS] = int(sum(row[4][0] for row in segment.read_samples(descriptor)[descriptor] if row[4]))
    return figures, in_flight


class Ledger:
    def __init__(self):
        self.least, self.last = dict.fromkeys(FIGURES, 0), dict.fromkeys(FIGURES, 0)
        self.doubt = Counter()
        # By limit, for this tick and the one before: the calls that it has admitted, and those that it may have.
        self.admitted, self.unsure = [Counter(), Counter()], [Counter(), Counter()]
        self.finished = 0

    def book(self, job, is_refused, times=1, is_timely=True):
        """A job that is not timely began in an earlier tick, and may count against its limit in either."""
        self.finished += times
        for figure in _OUTCOMES[2 * job + is_refused]:
            self.least[figure] += times
        if job in _LIMITED and not is_refused:
            (self.admitted if is_timely else self.unsure)[0][_LIMITED[job]] += times

    def cut_into(self, job):
        self.doubt.update(_DOUBTS[job])
        self.may_be_admitted(job)

    def may_be_admitted(self, job):
        if job != COUNTING:
            self.unsure[0][CALLS[job].resource] += 1

    def begin_tick(self):
        self.admitted, self.unsure = [Counter(), self.admitted[0]], [Counter(), self.unsure[0]]

    def is_near_a_limit(self):
        return self.admitted[0].total() > 2 * LIMITS["exact"].calls

    def check_limit(self, name, is_spent):
        limit = LIMITS[name]
        admitted, unsure = (
            sum(tick[name] for tick in each[: limit.ticks]) for each in (self.admitted, self.unsure)
        )
        assert admitted <= limit.calls, f"limit exceeded: {name} admitted {admitted}, not {limit.calls}"
        assert not is_spent or admitted + unsure >= limit.calls, (
            f"limit not reached: {name} refuses after {admitted} to {admitted + unsure}, not {limit.calls}"
        )

    def check(self, figures, may_settle):
        """Settling ends the doubt, so that it cannot hide a later loss. No victim may be left for that."""
        for figure, value in figures.items():
            least = self.least[figure]
            assert value >= self.last[figure], f"total fell: {figure} from {self.last[figure]} to {value}"
            if value != least:
                assert value > least, f"call lost: {figure} is {value}, not {least}"
                assert value <= least + self.doubt[figure], f"call doubled: {figure} is {value}, not {least}"
        self.last = figures
        if may_settle:
            self.least, self.doubt = dict(figures), Counter()
