"""The messages of a round, and the connection that carries them. `settle.lua` tells the protocol."""

from enum import IntEnum
from importlib.resources import files
from urllib.parse import urlsplit

import msgspec

from forkmeter_exporter._quota.shares import FADING_SECONDS, QUIET_PART

LEASE_SECONDS = 3  # for which workers go by their leases, from the start of the last round that was answered
MOST_KEYS = 500  # that a round reports, and that it hears of, since the store does nothing else meanwhile
SCRIPT = files(__package__).joinpath("settle.lua").read_text()

_PREFIX = "forkmeter:quota:1"
_TIMEOUT_SECONDS = 1
_CONSTANTS = msgspec.msgpack.encode([LEASE_SECONDS * 1000, FADING_SECONDS * 1000, QUIET_PART, MOST_KEYS])


class StoreError(Exception):
    """Its message has no password."""


class Report(msgspec.Struct, array_like=True, gc=False):
    name: str  # id:period
    limit: int
    is_new_limit: bool  # it is from a worker, and not from an earlier answer
    hold: int
    wanted: int
    used: int
    demand: float
    free_in_ms: int
    was_reset: bool
    confirmed_reset: int


class Round(msgspec.Struct, array_like=True):
    host: str
    epoch: int
    cursor: int  # the last change that this host has heard of
    hosts_known: int
    is_behind: bool  # it has more to report
    is_leaving: bool
    reports: list[Report]


class State(IntEnum):
    IN_PLAY = 0
    QUIET = 1  # nobody has spent much, so all go back to the equal share
    OVER = 2  # they have, and the store has forgotten the key


class Answer(msgspec.Struct, array_like=True, gc=False):
    name: str
    limit: int
    state: State
    hold: int
    reset: int  # unless 0, the number of a reset that this host is to carry out and confirm
    held_elsewhere: int
    reserved: int  # the part of that which is with hosts that are silent or gone
    used_by_active: int
    used_elsewhere: int
    demand_elsewhere: float
    free_elsewhere_in_ms: int


class Reply(msgspec.Struct, array_like=True):
    epoch: int
    cursor: int
    has_more: bool
    is_stranger: bool  # the store may not know what this host has reported so far
    hosts: int
    active_hosts: int
    answers: list[Answer]


class Store:
    def __init__(self, url: str) -> None:
        """Raises `ValueError`, with no part of the URL. It connects on first use."""
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ValueError("it needs redis-py: pip install 'forkmeter[redis]'") from None

        try:
            parts = urlsplit(url)
            # A password's unescaped / ? or # would put the rest of it where it is taken for the address.
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            if not (parts.path if parts.scheme == "unix" else parts.hostname):
                raise ValueError
            if parts.scheme != "unix":
                int(parts.path.strip("/") or 0)  # redis-py would take database 0 for anything else
            client = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
            pool = client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # which refuses an unknown option
        except (ValueError, TypeError, redis.RedisError):
            raise ValueError(
                "give redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], rediss://... or unix:///PATH, "
                "with only redis-py's options, and with a password's punctuation percent-encoded"
            ) from None
        self.place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._password: str | None = pool.connection_kwargs.get("password")
        self._failures = (redis.RedisError, OSError, UnicodeError, msgspec.DecodeError)
        self._settle = client.register_script(SCRIPT)
        self._decoder = msgspec.msgpack.Decoder(Reply)

    def settle(self, app: str, round: Round) -> Reply:
        """Raises `StoreError`. The store may have carried the round out all the same."""
        keys = [f"{_PREFIX}:{{{app}}}:{part}" for part in ("fleet", "keys", "changes")]
        try:
            return self._decoder.decode(self._settle(keys, [_CONSTANTS, msgspec.msgpack.encode(round)]))
        except self._failures as error:
            # A server that does not know a command quotes its arguments.
            cause = str(error).partition(", with args")[0]
            raise StoreError(cause.replace(self._password, "***") if self._password else cause) from None
