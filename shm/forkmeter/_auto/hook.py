"""The import hook, which has each known library metered as soon as it has been imported.

`forkmeter run` loads this file by its path into every Python that the command starts. It therefore imports nothing
that Python has not loaded already, and `forkmeter` only once there is a library to meter. It must run on
Python 3.8, which can then say that it is not metered.
"""

from __future__ import annotations

import sys
from _thread import _local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Thread(_local):
    def __init__(self) -> None:
        self.finding: set[str] = set()
        # An adapter imports its library, and metering the library imports the adapter. So libraries wait here
        # for as long as a module of ours is half imported.
        self.ours_running = 0
        self.waiting: list[tuple[str, ModuleType]] = []


class _Finder:
    """Finds nothing itself: it asks the finders behind it, and watches the loader that they give."""

    meters_for_forkmeter = True  # a mark, since this file may be loaded both by its path and by its name

    def __init__(self, libraries: Mapping[str, str]) -> None:
        self._libraries = libraries
        self._thread = _Thread()
        self._said: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._libraries and name.partition(".")[0] != "forkmeter":
            return None
        finding = self._thread.finding
        if name in finding:  # another hook of this kind is asking everyone again
            return None
        finding.add(name)
        try:
            finders = list(sys.meta_path)
            for finder in finders[finders.index(self) + 1 :] if self in finders else finders:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, name, self)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            finding.discard(name)

    def run(self, name: str, module: ModuleType, loader: Any) -> None:
        thread, is_ours = self._thread, name not in self._libraries
        thread.ours_running += is_ours
        try:
            loader.exec_module(module)
            if not is_ours:
                thread.waiting.append((name, module))
            if thread.waiting:
                _bind_to_package(name, module)
        finally:
            thread.ours_running -= is_ours
            while thread.waiting and not thread.ours_running:
                self.meter(*thread.waiting.pop(0))

    def meter(self, name: str, module: ModuleType) -> None:
        try:
            from forkmeter._auto import meter_with
        except Exception as error:
            self._warn_once(
                f"{sys.executable!r} (Python {sys.version.split()[0]}) is not metered, since it cannot import "
                f"this release of forkmeter: {error!r}"
            )
            return
        try:
            meter_with(self._libraries[name], module)
        except Exception:
            self._warn_once(f"cannot meter {name}", with_traceback=True)

    def _warn_once(self, message: str, with_traceback: bool = False) -> None:
        """Not through our _log.py, since it may be `import forkmeter` that failed."""
        if message not in self._said:
            self._said.add(message)
            import logging

            logging.getLogger("forkmeter").warning("forkmeter: %s", message, exc_info=with_traceback)


def _bind_to_package(name: str, module: ModuleType) -> None:
    """Do now what `import` does next, so that metering can reach the module by its dotted name."""
    package, _, last = name.rpartition(".")
    if package in sys.modules and sys.modules.get(name) is module:
        vars(sys.modules[package])[last] = module


class _Loader:
    """Passes for the real loader, and gives it its place back before the module runs."""

    def __init__(self, real: Any, name: str, finder: _Finder) -> None:
        self._real, self._name, self._finder = real, name, finder

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._real.__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: ModuleType) -> None:
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._real
        if (spec := getattr(module, "__spec__", None)) and spec.loader is self:
            spec.loader = self._real
        self._finder.run(self._name, module, self._real)


def install(libraries: Mapping[str, str]) -> None:
    """Meter the libraries that are imported already, and the rest when they are. A later call can add some."""
    marked: list[Any] = [
        each for each in sys.meta_path if getattr(each, "meters_for_forkmeter", None) is True
    ]
    finder = marked[0] if marked else _Finder({})
    imported = [
        name for name in libraries if name not in finder._libraries and sys.modules.get(name) is not None
    ]
    finder._libraries = {**libraries, **finder._libraries}
    if not marked:
        sys.meta_path.insert(0, finder)
    for name in imported:
        try:
            __import__(name)  # waits for another thread that is still running the module
        except Exception:
            continue
        finder.meter(name, sys.modules[name])
