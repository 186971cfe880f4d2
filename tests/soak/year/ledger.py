"""The least and the most that each figure can be, in memory that the soak's processes share.

A worker raises the most before it does something, and the least after. So the truth lies between the
two whenever it is killed. Each worker writes only to the row of its seat, and the driver to the last.
"""

import mmap

from tests.soak.year.releases import WORKERS, release

SEATS = 2 * WORKERS
ROWS = SEATS + 1
LEAST, MOST = 0, ROWS


class Ledger:
    def __init__(self, deploys):
        self._places = {}
        for deploy in range(deploys):
            for figure in release(deploy).figures:
                self._places.setdefault(figure, 2 * ROWS * len(self._places))
        self.cells = memoryview(mmap.mmap(-1, 8 * 2 * ROWS * len(self._places))).cast("q")

    def places(self, figures, seat):
        """Add `LEAST` or `MOST` to each for a position in `cells`."""
        return [self._places[figure] + seat for figure in figures]

    def add(self, places, bound, amount=1):
        for place in places:
            self.cells[place + bound] += amount

    def bound(self, figure, bound):
        first = self._places[figure] + bound
        return sum(self.cells[first : first + ROWS])

    def bounds(self, figure):
        return self.bound(figure, LEAST), self.bound(figure, MOST)

    def total(self, kind):
        return sum(self.bound(figure, LEAST) for figure in self._places if figure[0] == kind)

    def settle(self, figure, value):
        """End the doubt that kills have left, so that it cannot hide a later loss. No worker may be running."""
        for bound in (LEAST, MOST):
            self.add(self.places([figure], SEATS), bound, value - self.bound(figure, bound))

    def bury(self, seat, figures):
        """A dead worker's calls in flight are abandoned, and no limit will admit it again."""
        for kind, *labels in figures:
            [place] = self.places([(kind, *labels)], seat)
            if kind == "admitted":
                self.cells[place + MOST] = self.cells[place + LEAST]
            for bound in (LEAST, MOST) if kind == "in flight" else ():
                self.add(self.places([("abandoned", *labels)], seat), bound, self.cells[place + bound])
                self.cells[place + bound] = 0
