"""Match a rule's regular expression in bounded time, since a client may choose the name that it meets.

`re` backtracks, so it gets only the expressions whose worst case is small. Any other is run on all positions of the
name at once: a set of positions is the bits of an int, and each part of the expression leads from one set to the next.
"""

import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

# Python has no public way to an expression's parts. The tests compare every result with that of `re`.
_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_compiler = importlib.import_module("re._compiler" if sys.version_info >= (3, 11) else "sre_compile")

LONGEST_NAME = 512  # an expression that is not plain sees the two ends of a longer one

# Of `re`'s own steps, each a few nanoseconds. The first is too few for a time that grows faster than the name.
_PLAIN_STEPS, _MOST_STEPS = 20_000, 5_000_000
_MOST_WORK, _WORK_TO_BUILD = 100_000, 10  # steps of `_Automaton`, each a fifth of a microsecond
_DEEPEST = 40

_SINGLES = {"LITERAL", "NOT_LITERAL", "ANY", "IN"}
_REPEATS = {"MAX_REPEAT", "MIN_REPEAT"}
_LOOKS = {"ASSERT", "ASSERT_NOT"}
_CHARSETS = re.ASCII | re.UNICODE


class _TooMuchError(Exception):
    pass


def _worst_case(parts: Any) -> tuple[int, int]:
    """The most ways in which `re` can match these parts at one position, and its steps in trying them all."""
    ways, steps = 1, 1
    for op, given in parts:
        its_ways, its_steps = _worst_case_of(op.name, given)
        ways, steps = min(ways * its_ways, _MOST_STEPS), min(steps + ways * its_steps, _MOST_STEPS)
    return ways, steps


def _worst_case_of(op: str, given: Any) -> tuple[int, int]:
    if op == "SUBPATTERN":
        return _worst_case(given[-1])
    if op in _LOOKS or op == "ATOMIC_GROUP":
        return 1, _worst_case(given[1] if op in _LOOKS else given)[1]
    if op in ("BRANCH", "GROUPREF_EXISTS"):
        each = [_worst_case(branch or ()) for branch in (given[1] if op == "BRANCH" else given[1:])]
        return sum(ways for ways, _ in each), sum(steps for _, steps in each)
    if op in _REPEATS or op == "POSSESSIVE_REPEAT":
        least, most, body = given
        most, (ways, steps) = max(least, min(most, LONGEST_NAME)), _worst_case(body)
        tries = most + 1 if ways == 1 else 2 * ways ** min(most, 32)
        return (tries - least * (ways == 1) if op in _REPEATS else 1), tries * steps
    return 1, LONGEST_NAME // 32 if op == "GROUPREF" else 1


class _Run:
    """One name's way through an automaton."""

    def __init__(self, name: str) -> None:
        self.name, self.everywhere = name, (2 << len(name)) - 1
        self.known: dict[object, int] = {}  # a set of positions for each atom, loop and lookaround

    def places(self, atom: re.Pattern[str]) -> int:
        if (found := self.known.get(id(atom))) is None:
            found = self.known[id(atom)] = sum(1 << match.start() for match in atom.finditer(self.name))
        return found


_Step = Callable[[_Run, int], int]


def _in_turn(steps: list[_Step]) -> _Step:
    def step(run: _Run, at: int) -> int:
        for each in steps:
            if not (at := each(run, at)):
                break
        return at

    return step


def _any_of(steps: list[_Step]) -> _Step:
    def step(run: _Run, at: int) -> int:
        reached = 0
        for each in steps:
            reached |= each(run, at)
        return reached

    return step


def _up_to(steps: list[_Step]) -> _Step:
    def step(run: _Run, at: int) -> int:
        reached = at
        for each in steps:
            if not (at := each(run, at)):
                break
            reached |= at
        return reached

    return step


def _loop(body: _Step) -> _Step:
    """It passes on only new positions, since what follows has been tried from those that it reached before."""

    def step(run: _Run, at: int) -> int:
        before = reached = run.known.get(step, 0)
        while at := at & ~reached:
            reached |= at
            at = body(run, at)
        run.known[step] = reached
        return reached ^ before

    return step


def _any_number_of(atom: re.Pattern[str]) -> _Step:
    """Adding a position to a run of matching ones carries it to the run's end."""

    def step(run: _Run, at: int) -> int:
        places = run.places(atom)
        return at | ((at & places) + places) ^ places

    return step


def _look(body: _Step, is_wanted: bool) -> _Step:
    def step(run: _Run, at: int) -> int:
        if step not in run.known:
            run.known[step] = body(run, run.everywhere)
        return at & (run.known[step] if is_wanted else ~run.known[step])

    return step


class _Automaton:
    """Raises `_TooMuchError` for an expression that it cannot run within `_MOST_WORK`."""

    def __init__(self, tree: Any) -> None:
        self._work, self._atoms = 0, dict[str, re.Pattern[str]]()
        self._step = self._sequence(tree, tree.state.flags, False, 1, 0)

    def __call__(self, name: str) -> bool:
        return bool(self._step(_Run(name), 1) >> len(name))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise _TooMuchError

    def _atom(self, part: Any, flags: int) -> re.Pattern[str]:
        """One character or anchor, whose meaning is left to `re`."""
        if (key := repr((part, flags))) not in self._atoms:
            self._spend(LONGEST_NAME)
            self._atoms[key] = _compiler.compile(_parser.SubPattern(_parser.State(), [part]), flags)
        return self._atoms[key]

    def _sequence(self, parts: Any, flags: int, backwards: bool, turns: int, depth: int) -> _Step:
        """`turns` is how often it can be run for one name."""
        self._spend(max(turns, _WORK_TO_BUILD) * (len(parts) + 1))
        if depth > _DEEPEST:
            raise _TooMuchError
        steps = [self._part(part, flags, backwards, turns, depth + 1) for part in parts]
        return steps[0] if len(steps) == 1 else _in_turn(steps[::-1] if backwards else steps)

    def _part(self, part: Any, flags: int, backwards: bool, turns: int, depth: int) -> _Step:
        op, given = part[0].name, part[1]
        inner = functools.partial(self._sequence, flags=flags, backwards=backwards, turns=turns, depth=depth)
        if op in _SINGLES or op in ("AT", "FAILURE"):
            atom, width = self._atom(part, flags), int(op in _SINGLES)
            if backwards:
                return lambda run, at: at >> width & run.places(atom)
            return lambda run, at: (at & run.places(atom)) << width
        if op == "SUBPATTERN":
            _, added, removed, body = given
            return inner(
                body, flags=((flags & ~_CHARSETS if added & _CHARSETS else flags) | added) & ~removed
            )
        if op == "BRANCH":
            return _any_of([inner(branch) for branch in given[1]])
        if op in _LOOKS:  # what lies ahead is found by going backwards from everywhere
            return _look(inner(given[1], backwards=given[0] > 0, turns=1), op == "ASSERT")
        if op not in _REPEATS:
            raise _TooMuchError
        least, most, body = given
        needed = [inner(body) for _ in range(least)]
        if most - least < LONGEST_NAME:
            rest = _up_to([inner(body) for _ in range(most - least)])
        elif len(body) == 1 and body[0][0].name in _SINGLES and not backwards:
            rest = _any_number_of(self._atom(body[0], flags))
        else:
            rest = _loop(inner(body, turns=LONGEST_NAME))
        return _in_turn([*needed, rest])


def _shortened(name: str) -> str:
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else name[:half] + name[-half:]


@functools.lru_cache(maxsize=10_000)
def bounded(expression: str) -> Callable[[str], object] | None:
    """Like `re.compile(expression).fullmatch`, whose errors it raises; or `None` if no bound can be kept."""
    whole, tree = re.compile(expression).fullmatch, _parser.parse(expression)
    _, steps = _worst_case(tree)
    if steps <= _PLAIN_STEPS:
        return whole
    try:
        automaton = _Automaton(tree)
    except _TooMuchError:
        return (lambda name: whole(_shortened(name))) if steps < _MOST_STEPS else None
    return lambda name: automaton(_shortened(name))
