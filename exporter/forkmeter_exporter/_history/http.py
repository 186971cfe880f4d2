"""JSON over HTTP, with a deadline, for the rates service and the search index."""

import time
from collections.abc import Collection
from typing import TypeVar
from urllib.parse import unquote

import msgspec
import urllib3

from forkmeter_exporter._history.documents import HistoryError

_T = TypeVar("_T")

_LARGEST_ANSWER = 64 * 1024 * 1024


class Service:
    """A user name and password in the URL are sent as basic authentication, and never shown."""

    def __init__(self, url: str, seconds: float) -> None:
        try:
            self.url = urllib3.util.parse_url(url)
        except ValueError:
            raise HistoryError("a URL's host or port is malformed; percent-encode its password") from None
        if not self.url.host:
            raise HistoryError("a URL has no host")
        self.name = self.url._replace(auth=None, query=None).url
        self._seconds = seconds
        self._headers = urllib3.make_headers(
            basic_auth=self.url.auth and unquote(self.url.auth).encode().decode("latin-1")
        )
        timeout = urllib3.Timeout(connect=min(seconds, 5), total=seconds)
        self._pool = urllib3.connection_from_url(url, timeout=timeout, retries=False)

    def ask(
        self,
        method: str,
        path: str,
        body: object,
        kind: type[_T],
        *,
        also: Collection[int] = (),
        content_type: str = "application/json",
    ) -> _T:
        """The answer, whose status must be 200, 201 or one of `also`. A body of bytes is sent as it is."""
        deadline, data = time.monotonic() + self._seconds, bytearray()
        try:
            with self._pool.urlopen(
                method,
                path,
                body if body is None or isinstance(body, bytes) else msgspec.json.encode(body),
                self._headers | {"Content-Type": content_type},
                redirect=False,
                preload_content=False,
            ) as response:
                while piece := response.read1(2**16):
                    data += piece
                    if time.monotonic() > deadline:
                        raise urllib3.exceptions.TimeoutError
                    if len(data) > _LARGEST_ANSWER:
                        raise HistoryError(f"{self.name} answered with over {_LARGEST_ANSWER // 2**20} MiB")
        except urllib3.exceptions.NewConnectionError as error:
            raise HistoryError(f"cannot connect to {self.name}: {error.__cause__}") from None
        except urllib3.exceptions.TimeoutError:
            raise HistoryError(f"{self.name} gave no answer within {self._seconds:g} s") from None
        except urllib3.exceptions.HTTPError as error:
            raise HistoryError(f"{self.name}: {error}") from None
        if response.status not in (200, 201, *also):
            raise HistoryError(
                f"{self.name} answered {response.status}: {data[:300].decode(errors='replace')}"
            )
        try:
            return msgspec.json.decode(data, type=kind)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise HistoryError(f"{self.name} gave a malformed answer: {error!s:.200}") from None

    def close(self) -> None:
        self._pool.close()
        self._pool = urllib3.connection_from_url(self.url.url, timeout=self._pool.timeout, retries=False)
