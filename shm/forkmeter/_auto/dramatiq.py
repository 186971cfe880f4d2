"""Meter every Dramatiq worker."""

from forkmeter._tasks.dramatiq import meter_workers as meter

__all__ = ["meter"]
