"""What the collector raises, and how to warn of a fault that recurs at every reading."""

from forkmeter._errors import DamagedSegmentError, LayoutError, NoSegmentError, SegmentError
from forkmeter._log import warn_once
from forkmeter._rules.schema import MalformedRulesError

__all__ = [
    "AmbiguousAppError",
    "DamagedSegmentError",
    "LayoutError",
    "MalformedRulesError",
    "NoSegmentError",
    "SegmentError",
    "warn_once",
]


class AmbiguousAppError(Exception):
    """There are several apps, and none was named."""
