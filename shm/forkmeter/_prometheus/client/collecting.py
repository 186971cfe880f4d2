"""A metric's samples, as the totals of all the app's processes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from prometheus_client import metrics, samples

from forkmeter._prometheus import asking, storage, totals
from forkmeter._prometheus.storage import LANE, Definition, Labels
from forkmeter._segment.interface import SampleRow


class Lane(str):
    """The value of a label that we have added. `labels()` overlooks it, so that samples can be fed back."""

    __slots__ = ()


def _with_lane(labels: Labels, lane: str, name: str = LANE) -> Labels:
    if lane == asking.lane_of_the_test():  # its samples look as they do with plain prometheus_client
        return labels if name == LANE else storage.merged(labels, {name: Lane(os.getpid())})
    return storage.merged(labels, {name: Lane(lane)})


def _marked(labels: Labels, name: str) -> Labels:
    """With the lane under `name`, and any label of the app's that had made way for it back in its place."""
    theirs = dict(labels)
    lane = theirs.pop(LANE)
    if f"exported_{LANE}" in theirs and (name != LANE or lane == asking.lane_of_the_test()):
        theirs[LANE] = theirs.pop(f"exported_{LANE}")
    return _with_lane(theirs, lane, name)


def as_sample(
    definition: Definition, sample: storage.Sample, prefix: str = "", lane_label: str = LANE
) -> samples.Sample:
    labels = _marked(sample.labels, lane_label) if definition.has_lanes else sample.labels
    exemplar = sample.exemplar and samples.Exemplar(*sample.exemplar)
    return samples.Sample(prefix + sample.suffix, labels, sample.value, None, exemplar)


def from_the_segment(
    definition: Definition, values: Iterable[object], rows: Sequence[SampleRow]
) -> Iterator[samples.Sample]:
    """Of the whole family, or with label values of that child."""
    own = dict(zip(definition.label_names, values, strict=False))
    if own:
        key = definition.key_of(own.values())
        rows = [row for row in rows if row[0] == key]
    for sample in storage.fold(definition, rows).samples:
        if own:
            sample = sample._replace(labels=dict(list(sample.labels.items())[len(own) :]))
        yield as_sample(definition, sample)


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
