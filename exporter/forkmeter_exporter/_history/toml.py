"""Read a TOML file of ours into its declared type."""

import sys
from pathlib import Path
from typing import TypeVar

import msgspec

from forkmeter_exporter._disk import read_at_most
from forkmeter_exporter._history.documents import HistoryError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_FILE = 4 * 1024 * 1024

_T = TypeVar("_T")


def read(path: Path, kind: type[_T], version: int) -> _T:
    try:
        data = read_at_most(path, LARGEST_FILE)
        if not data:  # as a file is for a moment while it is saved
            raise ValueError("it is empty")
        table = tomllib.loads(data.decode("utf-8-sig"))
        if (found := table.pop("version", version)) not in (version, str(version)):
            raise ValueError(f"it has version {found!r:.20}, but this release reads version {version}")
        return msgspec.convert(table, kind)
    except OSError as error:
        cause = error.strerror
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not UTF-8; save the file as UTF-8"
    except RecursionError:
        cause = "it is nested too deeply"
    except (ValueError, msgspec.ValidationError) as error:
        cause = f"{error!s:.300}"
    raise HistoryError(f"{path}: {cause}")
