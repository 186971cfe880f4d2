"""History's unit: one series in one minute. The bounds are checked wherever one is decoded."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from forkmeter_collector import _durations

MINUTE = 60

# In the order of the rings' own fields.
COUNTS = ("passed", "blocked", "calls", "errors", "microseconds")

Id = Annotated[str, Meta(pattern=r"^[0-9]{1,10}-[A-Za-z0-9_-]{1,64}\Z")]
Text = Annotated[str, Meta(max_length=256)]
_Count = Annotated[int, Meta(ge=0, lt=2**53)]
_Minute = Annotated[list[_Count], Meta(min_length=MINUTE, max_length=MINUTE)]


class Seconds(Struct):
    """Each has one count for every second of the minute."""

    passed: _Minute
    blocked: _Minute
    calls: _Minute
    errors: _Minute
    microseconds: _Minute

    @property
    def columns(self) -> tuple[list[int], ...]:
        return msgspec.structs.astuple(self)


class Document(Struct):
    """One series in one minute. It is published again, with a higher `last_published`, as it fills."""

    id: Id
    last_published: Annotated[int, Meta(ge=0, lt=2**53)]
    start: _Count
    host: Text
    app: Text
    resource: Text
    inbound: bool
    origin: Text
    request_code: Text
    seconds: Seconds
    received: _Count = 0
    sent: _Count = 0
    durations: bytes = (
        b""  # of the whole minute. Calls can be missing from them, as all of the first release's are
    )

    def __post_init__(self) -> None:
        if self.start % MINUTE or not self.id.startswith(f"{self.start}-"):
            raise ValueError("start must be a whole minute, and the id must begin with it")
        if self.durations:
            self.durations = _durations.add([self.durations])
