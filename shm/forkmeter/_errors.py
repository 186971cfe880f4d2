"""The exceptions of the package. The C core imports this module, so it imports nothing."""

from typing import Any


class Blocked(Exception):
    """A call was refused before it began. It is never counted as an error.

    `kind` is `flow`, `authority`, `system`, `degrade`, `param`, `quota`, or what a custom slot gave. `rule` is
    the rule that refused, and `retry_after` the seconds until a retry could pass, where that is known.
    """

    __module__ = "forkmeter"
    _standing: tuple[int, int, int, float] | None = (
        None  # with the quota that refused; see _rules/quota_keys.py
    )

    def __init__(
        self,
        kind: str,
        resource: str = "",
        rule: dict[str, Any] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(kind, resource, rule, retry_after)
        self.kind = kind
        self.resource = resource
        self.rule = rule
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.resource!r} was blocked ({self.kind})"


class SegmentError(Exception):
    """A segment cannot be used. The message is one line that names the file and the cause."""


class NoSegmentError(SegmentError):
    """No worker of the app has recorded anything yet."""


class DamagedSegmentError(SegmentError):
    """The file is truncated, overwritten, or was never a segment."""


class LayoutError(SegmentError):
    """The segment was made by a release with another layout."""
