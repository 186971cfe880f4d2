"""All of an app's own metrics, and which definitions of one name are served."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from forkmeter._native import Table
from forkmeter._prometheus import folding, storage
from forkmeter._prometheus.folding import Family
from forkmeter._segment import deployment, upgrade
from forkmeter._segment.interface import Readable, StoredFamily


def usual_table(descriptor: bytes, *, with_fine: bool = False) -> Table | None:
    return folding.table_for(storage.read_definition(descriptor), with_fine=with_fine)


def read_stored(
    segments: list[Readable],
    descriptor: bytes | None = None,
    table_for: Callable[[bytes], Table | None] = usual_table,
) -> dict[bytes, StoredFamily]:
    """From what `upgrade.open_each` gave, with each table filled."""
    return {
        each: (table, rows if table is None else folding.fill(table, rows), declarers)
        for each, (table, rows, declarers) in upgrade.read_tables(segments, descriptor, table_for).items()
    }


def among(stored: Mapping[bytes, StoredFamily], segment: Readable) -> Iterator[Family]:
    """Every definition of the app's."""
    alive = None
    for descriptor, (table, rows, declarers) in stored.items():
        if (definition := storage.read_definition(descriptor)) and (table or rows):
            family, alive = folding.fold(definition, rows, table), alive or segment.read_deployments()
            standings = [deployment.standing(each, alive) for each in declarers if each]
            yield family._replace(standing=max(standings, default=family.standing))


def _best_first(rivals: list[Family]) -> list[Family]:
    """A live deployment's comes first, so that a one-off command hides nothing. Failing that, the newest does.

    A deployment that only imports the metric, as a task worker may, gives way to one that uses it.
    """
    using = {each.standing for each in rivals if any(sample.value for sample in each.samples)}

    def rank(family: Family) -> tuple[object, ...]:
        is_alive, is_server, seniority = family.standing
        return is_alive, is_server, family.standing in using, seniority, family.declared

    return sorted(rivals, key=rank, reverse=True)


def choose(families: Iterable[Family]) -> tuple[list[Family], list[Family]]:
    """Those to serve and the rest. Beside a name's first definition go others whose labels keep them apart."""
    by_name: dict[str, list[Family]] = {}
    for family in families:
        by_name.setdefault(family.definition.name, []).append(family)
    served, hidden = [], []
    for rivals in by_name.values():
        rivals = _best_first(rivals) if len(rivals) > 1 else rivals
        labelled = set()
        for family in rivals:
            definition = family.definition
            if definition.kind == rivals[0].definition.kind and definition.label_names not in labelled:
                labelled.add(definition.label_names)
                served.append(family)
            else:
                hidden.append(family)
    return sorted(served, key=lambda family: family.definition), hidden
