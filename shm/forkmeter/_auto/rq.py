"""Meter every RQ worker."""

from forkmeter._tasks.rq import meter_workers as meter

__all__ = ["meter"]
