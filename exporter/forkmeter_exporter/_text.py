"""Plain text for terminals and logs, in which a user's name can do no harm."""

from collections.abc import Iterable, Sequence

_EMOJI_JOINER = "\u200d"


def printable(name: str) -> str:
    """The name with an escape for each character that could end a line or steer a terminal."""
    if name.isprintable():
        return name
    return "".join(
        c if c.isprintable() or c == _EMOJI_JOINER else c.encode("unicode_escape").decode() for c in name
    )


def table(columns: dict[str, int], rows: Iterable[Sequence[object]]) -> str:
    """Columns at least as wide as given, and always wider than their widest cell."""
    lines = [list(columns), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(least, *(len(line[i]) + 1 for line in lines)) for i, least in enumerate(columns.values())]
    return "".join("".join(map(str.ljust, line, widths)) + "\n" for line in lines)
