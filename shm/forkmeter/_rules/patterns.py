"""The expressions and wildcards with which a rule names many resources."""

import re
from collections.abc import Callable
from fnmatch import translate

Matches = Callable[[str], object]


def expression(source: str) -> Matches:
    return re.compile(source).fullmatch


def wildcard(source: str) -> Matches:
    """`*` is any text. Nothing else is special, since routes have brackets and question marks."""
    return re.compile(translate(re.sub(r"[?[]", r"[\g<0>]", source))).match
