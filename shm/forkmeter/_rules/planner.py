"""Decide, once for each series and set of rules, which checks its calls go through."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from forkmeter import _native
from forkmeter._log import warn_once
from forkmeter._native import READS, TAKES, WARM_LIMIT
from forkmeter._rules import machine, refusals, schema, slots, spellings
from forkmeter._rules.checks import Check, Measure, Op, State, numbers
from forkmeter._rules.matching import Identified, Matcher, counted_as
from forkmeter._rules.quota_terms import Quota, of_cluster_rule
from forkmeter._rules.schema import Rule
from forkmeter._rules.store import Content, Identity, digest

_DIRECT, _RELATE, _CHAIN = range(3)
_WARM_UP, _QUEUE = 1, 2  # the bits of controlBehavior
_COLD_FACTOR = 3

# The request codes of outgoing calls that no rule or slot sees, by the first word of their resource. A refused
# ROLLBACK would leave a connection unusable, and one that passed would tell a breaker that all is well.
exempt: dict[str, frozenset[str]] = {}


class _Node(NamedTuple):
    """One of Sentinel's counting nodes. With no resource, the inbound total."""

    resource: str
    context: str | None = None
    origin: str | None = None
    is_dry: bool = False

    def state(self, measure: Measure, rule: Rule | None = None) -> State:
        floodable = rule and (rule["regex"] or (self.origin and rule["limitApp"] == "other"))
        dry = ("dry",) * self.is_dry
        pooled = digest(measure, rule["resource"], rule["limitApp"], *dry) if rule and floodable else 0
        return State(digest(measure, *self[1:3], *dry), self.resource, pooled, 0, measure, *self[1:3])


def own_salt(kind: str, purpose: str, rule: Rule, identity: Identity) -> int:
    return digest(kind, purpose, rule["resource"], identity.place)


def _own_state(kind: str, purpose: str, identified: Identified, resource: str, seconds: float = 0) -> State:
    rule, identity = identified
    salt = own_salt(kind, purpose, rule, identity)
    return State(
        salt, resource, salt if rule["regex"] else 0, identity.fingerprint, Measure.OWN, seconds=seconds
    )


def _measures(rule: Rule) -> list[Measure]:
    """What a flow rule reads of its node."""
    if rule["grade"] == 0:
        return [Measure.IN_FLIGHT]
    behaviour = rule["controlBehavior"]
    return [Measure.PASSED] * (not behaviour & _QUEUE) + [Measure.PASSED_BY_SECOND] * (behaviour & _WARM_UP)


class Planner:
    def __init__(self, contents: Mapping[str, Content], chain: Sequence[slots.Link]) -> None:
        def rules_of(kind: str) -> list[Rule]:
            return (contents[kind].rules or []) if kind in contents else []

        self.matchers = {kind: Matcher(contents.get(kind)) for kind in schema.KINDS if kind != "system"}
        self.system = {dry: schema.system_limits(rules_of("system"), dry=dry) for dry in (False, True)}
        self.quotas = {rule["name"]: Quota(rule) for rule in rules_of("quota")}
        self.related: defaultdict[str, set[Measure]] = defaultdict(set)
        for rule in rules_of("flow"):
            if rule["strategy"] == _RELATE:
                self.related[rule["refResource"]].update(_measures(rule))
        every = [rule for kind in contents for rule in rules_of(kind)]
        self.has_shared = any(map(schema.is_shared, every))
        self._has_dry = any(map(schema.is_dry, every))
        self._chain = chain

    def __call__(
        self, context: str, resource: str, origin: str, code: int | str, inbound: bool
    ) -> tuple[Check, ...]:
        if not inbound and code in exempt.get(resource.partition(" ")[0], ()):
            return ()
        names = slots.Names(resource, origin, context, code, inbound)
        checks = self._checks(names, self._has_dry)
        if len(checks) > _native.MOST_CHECKS and self._has_dry:
            warn_once(f"so many rules match {resource!r:.80} that its dry runs are left out")
            checks = self._checks(names, False)
        if len(checks) > _native.MOST_CHECKS:
            warn_once(
                f"so many rules match {resource!r:.80} that only the first {_native.MOST_CHECKS} checks apply"
            )
        return tuple(checks)

    def _checks(self, names: slots.Names, with_dry: bool) -> list[Check]:
        checks = list[Check]()
        plans = [_Plan(self, names, checks, is_dry) for is_dry in (False, True)[: 1 + with_dry]]
        for link in self._chain:
            if link.slot is not None:
                checks.append(
                    Check(Op.SLOT, link.name, None, helper=functools.partial(slots.run, link, names))
                )
            else:
                for step, plan in product(_STEPS.get(link.name, ()), plans):
                    step(plan)
        for plan in plans:
            plan.add_counting()
        return checks


class _Plan:
    """Adds the checks of the rules in force, or of the dry runs. Those have states of their own, which count only what
    they would have admitted."""

    def __init__(self, planner: Planner, names: slots.Names, checks: list[Check], is_dry: bool) -> None:
        self._planner, self._names, self._checks, self._is_dry = planner, names, checks, is_dry
        # The states that this call adds to, and for each the check that does so, if there is one yet.
        self._counted: dict[tuple[_Node, Measure], tuple[State, int | None]] = {}
        for related in () if is_dry else spellings.names_for(names.resource, planner.related):
            for measure in sorted(planner.related[related]):
                self._count_in(_Node(related), measure)

    def _resource(self, rule: Rule) -> str:
        return counted_as(rule, self._names.resource)

    def _rules(self, kind: str) -> list[Identified]:
        matching = self._planner.matchers[kind](self._names.resource)
        return [each for each in matching if schema.is_dry(each[0]) == self._is_dry]

    def _add(self, check: Check) -> None:
        count = functools.partial(refusals.count, check.kind, check.rule or {}, self._is_dry)
        self._checks.append(check._replace(is_dry=self._is_dry, count_refusal=count))

    def _count_in(self, node: _Node, measure: Measure, rule: Rule | None = None) -> None:
        self._counted.setdefault((node, measure), (node.state(measure, rule), None))

    def _add_limit(self, check: Check, node: _Node, measure: Measure) -> None:
        """The first limit on a state that the call adds to also does the adding, in the same atomic step."""
        state, taker = self._counted.get((node, measure)) or (node.state(measure), READS)
        if taker is None:
            self._counted[node, measure] = state, len(self._checks)
        self._add(check._replace(states=(state, *check.states), source=TAKES if taker is None else taker))

    def add_counting(self) -> None:
        for (node, measure), (_, taker) in list(self._counted.items()):
            if taker is None:
                self._add_limit(
                    Check(Op.PERMITS if measure == Measure.IN_FLIGHT else Op.GATE, "flow", {}), node, measure
                )

    def add_authority(self) -> None:
        origin = self._names.origin
        for rule, _ in self._rules("authority") if origin else ():
            if (origin in rule["limitApp"].split(",")) == (rule["strategy"] == 1):
                self._add(Check(Op.REFUSE, "authority", rule))

    def add_system(self) -> None:
        limits, total = (
            self._planner.system[self._is_dry] if self._names.inbound else {},
            _Node("", is_dry=self._is_dry),
        )

        def check(op: Op, name: str) -> Check:
            return Check(op, "system", {name: limits.get(name)}, limit=limits.get(name, math.inf))

        for name, op, measure in (
            ("qps", Op.GATE, Measure.PASSED),
            ("maxThread", Op.PERMITS, Measure.IN_FLIGHT),
        ):
            if name in limits:
                self._count_in(total, measure)
                self._add_limit(check(op, name), total, measure)
        if "avgRt" in limits or "highestSystemLoad" in limits:
            timing = tuple(map(total.state, (Measure.FINISHED, Measure.MILLISECONDS, Measure.SHORTEST)))
            self._add(check(Op.SLOW, "avgRt")._replace(states=timing))
        if "highestSystemLoad" in limits:
            self._count_in(total, Measure.IN_FLIGHT)
            pool, taker = self._counted[total, Measure.IN_FLIGHT]
            self._add(
                check(Op.CROWDED, "highestSystemLoad")._replace(
                    states=(pool, timing[0], timing[2]),
                    source=READS if taker is None else taker,
                    helper=lambda: machine.sample().load > limits["highestSystemLoad"],
                )
            )
        if "highestCpuUsage" in limits:
            too_busy = lambda: machine.sample().cpu > limits["highestCpuUsage"]  # noqa: E731
            self._add(check(Op.REFUSE, "highestCpuUsage")._replace(helper=too_busy))

    def add_quotas(self) -> None:
        resource, origin, _, code, inbound = self._names
        for rule, _ in self._rules("quota"):
            if (quota := self._planner.quotas[rule["name"]]).takes(code):
                terms = quota.terms(origin, needs_key=quota.needs_key(resource, inbound))
                self._add(
                    Check(Op.QUOTA, "quota", rule, numbers=numbers(True, not self._is_dry), helper=terms)
                )

    def add_parameters(self) -> None:
        for identified in self._rules("param"):
            rule = identified[0]
            if rule["clusterMode"]:
                terms = of_cluster_rule("param", rule, self._resource(rule))
                self._add(
                    Check(Op.VALUE_QUOTA, "param", rule, numbers=numbers(rule["paramIdx"]), helper=terms)
                )
                continue
            if rule["grade"] == 0:
                op, last = Op.VALUE_PERMITS, 0
            elif rule["controlBehavior"] == _QUEUE:
                op, last = Op.VALUE_QUEUE, rule["maxQueueingTimeMs"]
            else:
                op, last = Op.VALUE_TOKENS, rule["burstCount"]
            state = _own_state(
                "param", "pool" if op == Op.VALUE_PERMITS else "table", identified, self._resource(rule)
            )
            if op == Op.VALUE_PERMITS:
                state = state._replace(fingerprint=0)  # calls in flight stay in flight when the limit changes
            given = numbers(rule["paramIdx"], rule["durationInSec"], last)
            limits = schema.value_limits(rule["paramFlowItemList"])
            self._add(Check(op, "param", rule, (state,), math.floor(rule["count"]), given, helper=limits))

    def _node_of(self, rule: Rule) -> _Node | None:
        resource, (_, origin, context, *_) = self._resource(rule), self._names
        if rule["strategy"] == _RELATE:
            return _Node(rule["refResource"])
        if rule["strategy"] == _CHAIN:
            return _Node(resource, context, is_dry=self._is_dry) if rule["refResource"] == context else None
        return _Node(resource, None, None if rule["limitApp"] == "default" else origin, self._is_dry)

    def add_flow(self) -> None:
        origin, applicable = self._names.origin, list[tuple[Identified, _Node]]()
        matching = self._rules("flow")
        named = self._planner.matchers["flow"](self._names.resource) if self._is_dry else matching
        is_other = origin and all(rule["limitApp"] != origin for rule, _ in named)
        for rule, identity in sorted(matching, key=lambda each: each[0]["limitApp"] == "default"):
            node = self._node_of(rule)
            applies = {"default": True, "other": is_other}.get(rule["limitApp"], rule["limitApp"] == origin)
            # A tree node has every origin's calls in it, also where the rule is for one of them.
            is_own = node and node.resource == self._resource(rule) and node.is_dry == self._is_dry
            if node and is_own and (applies or node.origin is None) and not rule["clusterMode"]:
                for measure in _measures(rule):
                    self._count_in(node, measure, rule)
            if node and applies and all(rule != earlier for (earlier, _), _ in applicable):
                applicable.append(((rule, identity), node))
        for identified, node in applicable:
            rule = identified[0]
            # A node has one pool, so only its strictest concurrency limit is checked.
            rivals = [
                other for (other, _), its_node in applicable if its_node == node and other["grade"] == 0
            ]
            if rule["grade"] or rule is min(rivals, key=lambda other: other["count"]):
                self._add_flow_rule(identified, node)

    def _add_flow_rule(self, identified: Identified, node: _Node) -> None:
        rule, resource = identified[0], self._resource(identified[0])
        if rule["clusterMode"]:
            terms = of_cluster_rule("flow", rule, resource, node.origin)
            self._add(Check(Op.QUOTA, "flow", rule, helper=terms))
            return
        count, behaviour = rule["count"], rule["controlBehavior"]
        check = Check(
            Op.GATE, "flow", rule, limit=count, helper=node.resource if node.resource != resource else None
        )
        if rule["grade"] == 0:
            self._add_limit(check._replace(op=Op.PERMITS, numbers=numbers(True)), node, Measure.IN_FLIGHT)
            return
        if behaviour & _WARM_UP:
            states = (
                node.state(Measure.PASSED_BY_SECOND, rule),
                _own_state("flow", "tokens", identified, resource, rule["warmUpPeriodSec"]),
            )
            self._add(check._replace(op=Op.WARM, states=states, numbers=numbers(rule["warmUpPeriodSec"])))
            check = check._replace(limit=WARM_LIMIT)
        if behaviour & _QUEUE:
            rounded = math.floor(count + 0.5)
            in_whole_ms = behaviour & _WARM_UP or (rounded and 1000 % rounded == 0 and count <= 1000)
            coldest_turn = _COLD_FACTOR / count if count else 0
            state = _own_state(
                "flow", "queue", identified, resource, rule["maxQueueingTimeMs"] / 1000 + coldest_turn
            )
            pace = numbers(rule["maxQueueingTimeMs"], 1e6 if in_whole_ms else 1)
            self._add(check._replace(op=Op.QUEUE, states=(state,), numbers=pace))
        else:
            self._add_limit(check, node, Measure.PASSED)

    def add_breakers(self) -> None:
        for identified in self._rules("degrade"):
            rule = identified[0]
            threshold = rule["count"] if rule["grade"] else rule["slowRatioThreshold"]
            times = rule["timeWindow"] * 1000, rule["statIntervalMs"]
            state = _own_state("degrade", "breaker", identified, self._resource(rule), sum(times) / 1000)
            given = numbers(rule["grade"], *times, rule["minRequestAmount"], math.floor(rule["count"] + 0.5))
            self._add(Check(Op.BREAKER, "degrade", rule, (state,), threshold, given))


_STEPS: dict[str, list[Callable[[_Plan], None]]] = {
    "authority": [_Plan.add_authority],
    "system": [_Plan.add_system],
    "param": [_Plan.add_quotas, _Plan.add_parameters],
    "flow": [_Plan.add_flow],
    "degrade": [_Plan.add_breakers],
}
