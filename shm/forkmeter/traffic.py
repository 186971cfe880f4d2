"""Size the commands of a binary protocol, for `Entry.add_traffic`."""

from collections.abc import Mapping
from typing import Any

from forkmeter._native import is_detailed

__all__ = ["command_size"]

# RocketMQ's binary header: frame length 4, header length 4, code 2, language 1, version 2,
# opaque 4, flag 4, remark length 4, extension fields' length 4.
_OVERHEAD = 29
_FIELD_OVERHEAD = 6  # the key's length 2, the value's length 4


def command_size(
    body: bytes | bytearray | memoryview | None = None,
    *,
    remark: str | bytes | None = None,
    ext_fields: Mapping[Any, object] | None = None,
) -> int:
    """The protocol's 29 bytes plus the body, in constant time.

    While the app's `detailed_traffic_size` is on, the remark and the extension fields are added,
    as UTF-8. A field whose key or value is `None` is not sent, and not counted.
    """
    size = _OVERHEAD + (0 if body is None else len(body) if type(body) is bytes else memoryview(body).nbytes)
    if (remark or ext_fields) and is_detailed():
        size += _encoded_size(remark or "")
        for key, value in (ext_fields or {}).items():
            if key is not None and value is not None:
                size += _FIELD_OVERHEAD + _encoded_size(key) + _encoded_size(value)
    return size


def _encoded_size(value: object) -> int:
    return len(value if isinstance(value, bytes | bytearray) else str(value).encode(errors="replace"))
