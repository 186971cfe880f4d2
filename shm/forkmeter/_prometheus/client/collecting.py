"""A metric's samples, as the totals of all the app's processes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from prometheus_client import Metric, metrics, samples

from forkmeter._formats.family import Block, Sample
from forkmeter._prometheus import asking, folding, storage, totals
from forkmeter._prometheus.client import encoding, fit
from forkmeter._prometheus.storage import LANE, Definition, Labels

_T = TypeVar("_T")


class Lane(str):
    """The value of a label that we have added. `labels()` overlooks it, so that samples can be fed back."""

    __slots__ = ()


def _with_lane(labels: Labels, lane: str, name: str = LANE) -> Labels:
    if lane == asking.lane_of_the_test():  # its samples look as they do with plain prometheus_client
        return labels if name == LANE else storage.merged(labels, {name: Lane(os.getpid())})
    return storage.merged(labels, {name: Lane(lane)})


def _without_lane(labels: Mapping[str, _T]) -> dict[str, _T]:
    """With any label of the app's that had made way for ours back in its place."""
    theirs = {name: value for name, value in labels.items() if name != LANE}
    if f"exported_{LANE}" in theirs:
        theirs[LANE] = theirs.pop(f"exported_{LANE}")
    return theirs


def _marked(labels: Labels, name: str) -> Labels:
    """With the lane under `name`."""
    if name == LANE and labels[LANE] != asking.lane_of_the_test():
        return labels | {LANE: Lane(labels[LANE])}
    return _with_lane(_without_lane(labels), labels[LANE], name)


def as_sample(
    definition: Definition, sample: Sample, prefix: str = "", lane_label: str = LANE
) -> samples.Sample:
    labels = _marked(sample.labels, lane_label) if definition.has_lanes else sample.labels
    exemplar = sample.exemplar and samples.Exemplar(*sample.exemplar)
    return samples.Sample(prefix + sample.suffix, labels, sample.value, None, exemplar)


def _with_lane_as(name: str, block: Block) -> Block:
    return block._replace(labels=storage.merged(_without_lane(block.labels), {name: block.labels[LANE]}))


def as_metric(like: Metric, families: Sequence[folding.Family], lane_label: str = LANE) -> Metric:
    """With the samples of these definitions of one name."""

    def make() -> Iterator[samples.Sample]:
        for family in families:
            yield from (as_sample(family.definition, each, like.name, lane_label) for each in family.samples)

    if asking.lane_of_the_test() is not None:
        like.samples += make()
        return like
    blocks = [
        _with_lane_as(lane_label, block) if family.definition.has_lanes and lane_label != LANE else block
        for family in families
        for block in family.blocks
    ]
    return encoding.Unread(like, blocks, make)


def lacks_a_sum(definition: Definition) -> bool:
    """As a histogram with a negative bound does in older releases, except in multiprocess mode."""
    return (
        definition.kind == "histogram"
        and float(definition.parts[0]) < 0
        and not fit.sums_with_negative_bounds()
    )


def from_the_segment(family: folding.Family, own_labels: int) -> Iterator[samples.Sample]:
    """A child's samples are without its own labels."""
    for sample in family.samples:
        if not (sample.suffix == "_sum" and lacks_a_sum(family.definition)):
            labels = dict(list(sample.labels.items())[own_labels:])
            yield as_sample(family.definition, sample._replace(labels=labels))


def from_its_own_code(metric: Any, collect: Callable[[], Iterable[samples.Sample]]) -> list[samples.Sample]:
    """What `collect` makes of the metric while its values give totals, with the label sets of all processes."""
    with totals.reading() as reading:
        if metric._is_parent():
            known = {tuple(map(storage.text_of, values)) for values in list(metric._metrics)}
            for labels in reading.label_sets(metric._name, metric._labelnames):
                if (values := tuple(labels[name] for name in metric._labelnames)) not in known:
                    metrics.MetricWrapperBase.labels(metric, *values)
            return list(collect())

        def of_lane(lane: str | None) -> list[samples.Sample]:
            reading.lane, reading.lanes = lane, {}
            with suppress(totals.AbsentError):
                # When this process made the object says nothing about the total.
                return [sample for sample in collect() if sample.name != "_created"]
            return []

        found = of_lane(None)
        if not reading.lanes:
            return found
        return [
            sample._replace(labels=_with_lane(sample.labels, lane))
            for lane in reading.lanes
            for sample in of_lane(lane)
        ]
