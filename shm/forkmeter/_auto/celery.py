"""Meter every Celery worker. A process that only sends tasks never imports the module that leads here."""

from types import ModuleType

from forkmeter._tasks.celery import meter_workers


def meter(module: ModuleType) -> None:
    meter_workers(lambda app: True, "auto")
