"""What a metric with labels keeps its children in."""

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from forkmeter._prometheus.stored import Stored

if TYPE_CHECKING:
    from forkmeter._prometheus.client.shared import Shared

_Key = tuple[str, ...]


class Children(dict[_Key, Any]):
    """A metric's `_metrics`. Whatever is taken out of it is removed, for every process."""

    def __init__(self, parent: "Shared", children: Mapping[_Key, Any]) -> None:
        super().__init__(children)
        self._parent = weakref.ref(parent)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # a copy belongs to no metric

    def forget(self, values: _Key) -> Any:
        """In this process alone. Gives the child, or `None`."""
        return super().pop(values, None)

    def __setitem__(self, values: _Key, child: Any) -> None:
        """With no lock, two threads can make one child. Both must get the first, or its own values would be lost."""
        first = self.setdefault(values, child)
        if not all(issubclass(type(each), Stored) for each in (child, first)):  # a mock fools `isinstance`
            super().__setitem__(values, child)

    def __delitem__(self, values: _Key) -> None:
        self.pop(values)

    def pop(self, values: _Key, /, *default: Any) -> Any:
        child = super().pop(values, *default)
        if parent := self._parent():
            parent._remove(values, child)
        return child

    def popitem(self) -> tuple[_Key, Any]:
        values, child = super().popitem()
        if parent := self._parent():
            parent._remove(values, child)
        return values, child

    def clear(self) -> None:
        if parent := self._parent():
            parent._remove_where({})
        super().clear()
