"""How the processes' values add up to a metric's rows. The core does that for most, in the table that it is given."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from forkmeter import _native
from forkmeter._formats.family import Block, Labels, Sample, samples_of
from forkmeter._log import warn_once
from forkmeter._native import Table
from forkmeter._prometheus import storage
from forkmeter._prometheus.storage import DAMAGE, LANE, Definition, merged, text_of
from forkmeter._segment.interface import SampleRow

ZERO_THRESHOLD = 2**-128

_MERGES = {
    "all": _native.MERGE_BY_LANE,
    "mostrecent": _native.MERGE_LATEST,
    "sum": _native.MERGE_SUM,
    "min": _native.MERGE_MIN,
    "max": _native.MERGE_MAX,
}


class Family(NamedTuple):
    definition: Definition
    help: str
    declared: int  # larger for a family that was declared later
    blocks: list[Block]
    is_in_default_registry: bool = False
    standing: tuple[bool, bool, int] = (False, False, 0)  # of the deployments that have it

    @property
    def samples(self) -> list[Sample]:
        return [sample for block in self.blocks for sample in samples_of(self.definition.kind, block)]


def table_for(definition: Definition | None, *, with_fine: bool = False) -> Table | None:
    """`None` for an info or an enum, whose rows have labels of their own, and for what is damaged."""
    if not definition or definition.kind in ("info", "stateset"):
        return None
    labels, mode = len(definition.label_names), definition.mode.removeprefix("live")
    with suppress(*DAMAGE):
        if definition.kind == "gauge":
            return Table(labels, gauge=_MERGES[mode], forgets_the_dead=mode != definition.mode)
        if definition.kind != "histogram":
            return Table(labels, definition.cells)
        *bounds, _ = map(float, definition.parts)
        return Table(labels, bounds=tuple(bounds), zero_threshold=ZERO_THRESHOLD * with_fine)
    return None


def _by_rank(rows: Iterable[SampleRow]) -> list[SampleRow]:
    return sorted(rows, key=lambda row: row[2])


def fill(table: Table, rows: Iterable[SampleRow]) -> list[SampleRow]:
    """Add the rows that the core has left to us. Returns the texts, and what is damaged."""
    rest = []
    for row in _by_rank(rows):
        key, variant, rank, is_alive, values, _, born_ms, fine = row
        with suppress(*DAMAGE):
            if values:
                table.add(storage.values_in(key), values, born_ms, fine, variant, rank, is_alive)
                continue
        rest.append(row)
    return rest


def _labels(value: Any) -> Labels:
    return {text_of(name): text_of(text) for name, text in dict(value).items()}


def _add_exemplar(definition: Definition, table: Table, row: SampleRow) -> None:
    key, variant, _, _, values, text, *_ = row
    if values:
        raise ValueError
    if variant >= _native.FIRST_EXEMPLAR and (stored := json.loads(text)) and not definition.is_state:
        bucket = variant - _native.FIRST_EXEMPLAR - (definition.kind == "histogram")
        pairs = tuple(chain.from_iterable(sorted(_labels(stored[0]).items())))
        table.add_exemplar(storage.values_in(key), bucket, pairs, float(stored[1]), float(stored[2]))


def _states(definition: Definition, key: bytes, rows: Sequence[SampleRow]) -> Iterator[Block]:
    """An info's one row, or an enum's row for each state."""
    if definition.kind == "info":
        text = {variant: text for _, variant, _, _, _, text, *_ in rows}.get(0, b"{}")
        states = [(_labels(json.loads(text)), True)]
    else:
        states = [({definition.name: each}, at == rows[-1][4][0]) for at, each in enumerate(definition.parts)]
    for labels, is_chosen in states:
        table = Table(0)
        table.add((), (float(is_chosen),))
        yield Block(table, merged(storage.labels_of(definition, key), labels))


def _block_of(definition: Definition, table: Table) -> Block:
    columns = {name: at for at, name in enumerate(sorted(definition.label_names))}
    labels = {name: columns[name] for name in definition.label_names}
    labels = merged(labels, {LANE: len(definition.label_names)}) if definition.has_lanes else labels
    return Block(table, labels, bounds=definition.parts if definition.kind == "histogram" else ())


def fold(definition: Definition, rows: Sequence[SampleRow], table: Table | None = None) -> Family:
    """`table` is one that has been filled already, and `rows` are then what was left."""
    if table is None and (table := table_for(definition)) is not None:
        rows = fill(table, rows)
    by_key: defaultdict[bytes, list[SampleRow]] = defaultdict(list)
    texts: dict[int, SampleRow] = {}
    for row in _by_rank(rows):
        if row[1] in (storage.HELP, storage.IN_DEFAULT_REGISTRY):
            texts[row[1]] = row
        else:
            by_key[row[0]].append(row)

    blocks = [] if table is None else [_block_of(definition, table)]
    for key, same in by_key.items():
        try:
            if table is not None:
                for row in same:
                    _add_exemplar(definition, table, row)
            elif definition.kind in ("info", "stateset"):
                blocks += list(_states(definition, key, same))
            else:
                raise ValueError
        except DAMAGE:
            warn_once(
                f"a label set of {definition.name!r} is damaged and left out; `forkmeter reset` mends it"
            )
    help = texts.get(storage.HELP)
    text, declared = (help[5].decode(errors="replace"), help[2]) if help else ("", 0)
    return Family(definition, text, declared, blocks, storage.IN_DEFAULT_REGISTRY in texts)


def totals_of(definition: Definition, rows: Sequence[SampleRow]) -> dict[str, Sequence[float]]:
    """The cells of one label set over all processes: by lane if those are kept apart, and else under ""."""
    if not definition.mode:
        return {"": rows[-1][4] if definition.is_state else storage.cells_of(rows)}
    samples = fold(definition, rows).samples
    return {each.labels[LANE] if definition.has_lanes else "": (each.value,) for each in samples}
