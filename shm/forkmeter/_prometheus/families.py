"""All of an app's own metrics, and which definitions of one name are served."""

from collections.abc import Iterable, Iterator

from forkmeter._prometheus import storage
from forkmeter._prometheus.storage import Family
from forkmeter._segment import deployment, upgrade
from forkmeter._segment.interface import Readable


def read(segments: list[Readable]) -> Iterator[Family]:
    """Every definition in what `upgrade.open_each` gave."""
    stored = upgrade.read_samples(segments, None)
    declarers, alive = segments[-1].read_declarers(), segments[-1].read_deployments()
    for descriptor, rows in stored.items():
        if family := storage.read_family(descriptor, rows):
            standings = [deployment.standing(each, alive) for each in declarers.get(descriptor, ()) if each]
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
        rivals = _best_first(rivals)
        labelled = set()
        for family in rivals:
            definition = family.definition
            if definition.kind == rivals[0].definition.kind and definition.label_names not in labelled:
                labelled.add(definition.label_names)
                served.append(family)
            else:
                hidden.append(family)
    return sorted(served, key=lambda family: family.definition), hidden
