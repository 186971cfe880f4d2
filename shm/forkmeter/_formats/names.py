"""Names that a format cannot have as they are. A scraper may allow any UTF-8; for the others, underscores stand in."""

import re
from collections.abc import Mapping
from typing import TypeVar

_T = TypeVar("_T")

_NOT_IN_A_METRIC = re.compile(r"^[0-9]|^\Z|[^a-zA-Z0-9_:]")
_NOT_IN_A_LABEL = re.compile(r"^[0-9]|^\Z|[^a-zA-Z0-9_]")


def plain_metric(name: str) -> str:
    return _NOT_IN_A_METRIC.sub("_", name)


def plain_label(name: str) -> str:
    return _NOT_IN_A_LABEL.sub("_", name)


def plain_labels(labels: Mapping[str, _T]) -> dict[str, _T]:
    """A name that would become another's gets a further underscore, since a label twice fails the whole scrape."""
    plain = {}
    for name, value in labels.items():
        spelt = plain_label(name)
        while spelt != name and (spelt in labels or spelt in plain):
            spelt += "_"
        plain[spelt] = value
    return plain
