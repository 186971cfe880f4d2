"""An app's own `/metrics`: `generate_latest` writes a metric straight from its table, unless its samples were used."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import prometheus_client
from prometheus_client import Metric, exposition, samples
from prometheus_client.openmetrics import exposition as openmetrics

from forkmeter._formats import names, text
from forkmeter._formats.family import Block, Family

# Values of its other arguments with which plain names are written as we write them.
_USUAL = ("underscores", "allow-utf-8", "0.0.1", "1.0.0")


class Unread(Metric):
    """Its samples are made when they are first asked for. The blocks have the same."""

    def __init__(
        self, like: Metric, blocks: Sequence[Block], make: Callable[[], Iterable[samples.Sample]]
    ) -> None:
        vars(self).update(vars(like))
        del self.samples
        self._family, self._make = Family(like.name, like.type, "", list(blocks), is_an_apps=True), make

    @functools.cached_property
    def samples(self) -> list[samples.Sample]:  # type: ignore[override]
        return list(self._make())

    def __reduce__(self) -> tuple[Any, ...]:
        return Metric, (self.name, self.documentation, self.type, self.unit), {"samples": self.samples}


def _is_unread(metric: object) -> bool:
    if type(metric) is not Unread or "samples" in vars(metric):
        return False
    family = metric._family
    labels = {name for block in family.blocks for name in block.labels}
    is_plain = names.plain_metric(family.name) == family.name and all(
        names.plain_label(each) == each for each in labels
    )
    return is_plain and (metric.name, metric.type) == (family.name, family.kind)


class _Listed:
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def _faster(stock: Callable[..., bytes], dialect: text.Dialect, *default: object) -> Callable[..., bytes]:
    end = text.END * dialect.is_openmetrics

    def pieces(registry: Any, arguments: Sequence[object], named: dict[str, object]) -> Iterator[bytes]:
        for are_unread, metrics in itertools.groupby(registry.collect(), _is_unread):
            if not are_unread:
                yield stock(_Listed(metrics), *arguments, **named).removesuffix(end)
                continue
            for each in metrics:
                header = Metric(each.name, each.documentation, each.type, each.unit)
                yield stock(_Listed([header]), *arguments, **named).removesuffix(end)
                for block in each._family.blocks:
                    yield from text.lines(each._family, block, dialect)
        yield end

    @functools.wraps(stock)
    def generate_latest(*arguments: object, **named: object) -> bytes:
        others = dict(named)
        registry, *rest = (
            arguments or ([others.pop("registry")] if "registry" in others else default) or [None]
        )
        if registry is None or not all(each in _USUAL for each in (*rest, *others.values())):
            return stock(*arguments, **named)
        return b"".join(pieces(registry, rest, others))

    return generate_latest


def write_from_tables() -> None:
    """Code that has imported the functions before this gets the same text, more slowly."""
    plain = _faster(exposition.generate_latest, text.Dialect(), prometheus_client.REGISTRY)
    for module, faster in (
        (prometheus_client, plain),
        (exposition, plain),
        (openmetrics, _faster(openmetrics.generate_latest, text.Dialect(is_openmetrics=True))),
    ):
        vars(module)["generate_latest"] = faster
