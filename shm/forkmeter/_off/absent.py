"""The names that only work on a segment needs. Modules mention them as they are imported, so they must exist."""

from typing import NoReturn

from forkmeter import _switch
from forkmeter._errors import SegmentError


class _Absent:
    """Any function or type. It can be named in an annotation, and calling it says why there is no segment."""

    def __new__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise SegmentError(f"forkmeter is switched off, because {_switch.WHY_OFF}")


def look_up(name: str) -> object:
    """A stand-in's `__getattr__`. The constants that it is asked for describe the bytes of a segment."""
    if name.startswith("_"):
        raise AttributeError(name)
    return 0 if name.isupper() else _Absent
