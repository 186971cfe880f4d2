"""What a command is: it takes a query, and returns text or a value to be sent as JSON."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from forkmeter_collector._apps import Apps
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._values import Snapshot
from forkmeter_exporter._history.service import Pipeline

# The release of Sentinel whose protocol this is. Its dashboard chooses features by it.
SENTINEL_VERSION = "1.8.9"


class CommandError(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Query:
    apps: Apps
    parameters: Mapping[str, str]
    history: Pipeline | None = None
    serves_stacks: bool = False
    notes: list[str] = field(default_factory=list)  # for the answer's headers

    def get(self, name: str) -> str | None:
        return self.parameters.get(name) or None

    def choice(self, name: str, default: str, *others: str) -> str:
        if (value := self.get(name) or default) not in (default, *others):
            raise CommandError(f"Invalid parameter: {name} must be {' or '.join((default, *others))}")
        return value

    @property
    def app(self) -> str:
        return self.apps.choose(self.get("app"))

    def snapshot(self) -> Snapshot:
        return take_snapshot(self.app, windows=True)


_Handler = Callable[[Query], object]


class Command(NamedTuple):
    handler: _Handler
    description: str
    changes: bool


COMMANDS: dict[str, Command] = {}


def command(name: str, description: str, *, changes: bool = False) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        COMMANDS[name] = Command(handler, description, changes)
        return handler

    return register
