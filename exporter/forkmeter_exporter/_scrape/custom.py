"""Apps' own metrics as families, with every clash of names settled."""

from collections.abc import Iterable, Sequence

from forkmeter._formats.family import Family
from forkmeter._formats.names import plain_metric
from forkmeter_collector._custom import Definition, merged, own_families
from forkmeter_collector._errors import warn_once
from forkmeter_collector._values import Snapshot

# Every name that a family of each kind takes up, in any format.
_SUFFIXES = {
    "counter": ("", "_total", "_created"),
    "summary": ("", "_sum", "_count", "_created"),
    "histogram": ("", "_bucket", "_sum", "_count", "_created"),
    "info": ("", "_info"),
}


class _Names:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.families: dict[tuple[str, str], Family] = {}
        self._taken = set(reserved)

    def family_for(self, definition: Definition, help: str, app: str) -> Family:
        name, kind, unit, *_ = definition
        suffixes = _SUFFIXES.get(kind, ("",))
        while (name, kind) not in self.families and any(
            plain_metric(name) + each in self._taken for each in suffixes
        ):
            name = f"app_{plain_metric(f'_{app}')[1:]}_{name}"
        if name != definition.name:
            warn_once(
                f"app {app}'s {kind} {definition.name!r} clashes with another metric; serving it as {name!r}"
            )
        if (name, kind) not in self.families:
            self.families[name, kind] = Family(name, kind, help, [], unit=unit, is_an_apps=True)
            self._taken.update(plain_metric(name) + suffix for suffix in suffixes)
        return self.families[name, kind]


def custom_families(snapshots: Sequence[Snapshot], reserved: Iterable[str]) -> list[Family]:
    """Apps share a family where name and kind agree, and the label `application` keeps them apart."""
    names = _Names(reserved)
    for snapshot in snapshots:
        for own in own_families(snapshot):
            family = names.family_for(own.definition, own.help, snapshot.app)
            for block in own.blocks:
                labels = merged(block.labels, {"application": snapshot.app})
                if family.kind == "stateset":
                    labels[family.name] = labels.pop(own.definition.name, "")
                family.blocks.append(block._replace(labels=labels))
    return list(names.families.values())
