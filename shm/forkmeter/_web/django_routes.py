"""A Django project's routes, and which of them are spellings of one: in each language, and with a format's suffix.

Django does not document the classes of a URLconf, so only this module knows them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

from django.conf import settings
from django.urls import LocalePrefixPattern, get_resolver
from django.utils import translation
from django.utils.functional import Promise

from forkmeter._web.names import Names

_PREFIX = "/\0"  # stands for that of any language, of which Django has a hundred by default
_FORMAT_SUFFIX = re.compile(r"(\\\.\(\?P<\w+>[^)]*\)+/\?|<drf_format_suffix\w*:\w+>)$")  # REST framework's


def template(route: str) -> str:
    """Without the anchors of a `re_path`."""
    return "/" + re.sub(r"^\^|(?<!\\)(\$|\\Z)$", "", route)


def _chains(resolver: Any, above: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], object]]:
    """The patterns that lead to each view, and the view."""
    for each in resolver.url_patterns:
        if hasattr(each, "url_patterns"):
            yield from _chains(each, (*above, each.pattern))
        else:
            yield (*above, each.pattern), each.callback


def _text(chain: tuple[Any, ...], language: str) -> str:
    parts = (
        "\0/" if isinstance(each, LocalePrefixPattern) else str(each).removeprefix("^") for each in chain
    )
    if not _is_translated(chain):
        return template("".join(parts))
    with translation.override(language):
        return template("".join(parts))


def _is_translated(chain: tuple[Any, ...]) -> bool:
    return any(
        isinstance(getattr(each, "_route", None) or getattr(each, "_regex", None), Promise) for each in chain
    )


class _Urlconf(Names):
    def __init__(self, urlconf: Any) -> None:
        super().__init__(self._all, settings.FORCE_SCRIPT_NAME)
        self._urlconf = urlconf
        self._languages = list(dict.fromkeys([settings.LANGUAGE_CODE, *dict(settings.LANGUAGES)]))
        self._prefixes = [f"/{language.lower()}" for language in self._languages]

    @cached_property
    def _groups(self) -> dict[str, dict[str, None]]:
        """Each route with all its spellings."""
        by_view: defaultdict[object, dict[str, None]] = defaultdict(dict)
        for chain, view in _chains(get_resolver(self._urlconf)):
            texts = [_text(chain, each) for each in self._languages[: None if _is_translated(chain) else 1]]
            by_view[id(view), _FORMAT_SUFFIX.sub("", texts[0]).rstrip("/")].update(dict.fromkeys(texts))
            if not getattr(chain[0], "prefix_default_language", True):
                self._prefixes[0] = ""
        return {text: group for group in reversed(by_view.values()) for text in group}

    def _in_each_language(self, text: str) -> list[str]:
        if not text.startswith(_PREFIX):
            return [text]
        return [prefix + text.removeprefix(_PREFIX) for prefix in self._prefixes]

    def _all(self) -> Iterator[str]:
        return (route for text in self._groups for route in self._in_each_language(text))

    def spellings(self, route: str) -> tuple[str, ...]:
        groups, (first, _, rest) = self._groups, route[1:].partition("/")
        is_prefixed = f"/{first}" in self._prefixes
        group = (
            groups.get(route)
            or (is_prefixed and groups.get(f"{_PREFIX}/{rest}"))
            or groups.get(_PREFIX + route)
        )
        return tuple(
            dict.fromkeys([*(each for text in group or () for each in self._in_each_language(text)), route])
        )


@lru_cache(maxsize=256)
def names_of(urlconf: Any) -> Names:
    return _Urlconf(urlconf)
