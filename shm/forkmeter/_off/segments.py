"""A /dev/shm that has no segment and in which none can be made."""

from forkmeter._off.absent import look_up

__getattr__ = look_up

DIRECTORY = "/dev/shm"


def list_apps() -> list[str]:
    return []


def is_announced(app: str) -> bool:
    return False
