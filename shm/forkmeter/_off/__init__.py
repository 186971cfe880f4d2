"""What takes the place of the C core and of /dev/shm while forkmeter is switched off.

Three modules reach shared memory, and they alone need Linux. Switched off, they are never loaded: these two answer to
their names. Everything above them, every adapter included, is the same code either way.

native    for `_native`
segments  for `_segment.files` and `_segment.private`
rules     `load_rules`, which only checks
absent    whatever else is asked of the first two
"""

import sys

import forkmeter
from forkmeter import _segment
from forkmeter._off import native, segments


def stand_in() -> None:
    """Call this before anything imports the real ones."""
    for package, name, module in (
        (forkmeter, "_native", native),
        (_segment, "files", segments),
        (_segment, "private", segments),
    ):
        sys.modules[f"{package.__name__}.{name}"] = module
        setattr(package, name, module)
