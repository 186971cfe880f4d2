"""The source log in Cassandra. A row's write time is its `last_published`, so the newest version wins."""

import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import SplitResult, unquote

from cassandra import ConsistencyLevel, DriverException, Unauthorized
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.connection import ConnectionException
from cassandra.protocol import ConfigurationException, ErrorMessage

from forkmeter_collector._documents import Document
from forkmeter_collector._errors import warn_once
from forkmeter_exporter._history.documents import HistoryError, pack, start_of, unpack_document

VERSION = 1

_SECONDS = 20
_SHARDS = 16  # partitions per minute, so that a fleet's writes reach several nodes

_TABLES = {
    "format": "name text PRIMARY KEY, version int",
    # The minutes that have documents, so that listing and expiry need not try all the others.
    "minutes": "era int, start bigint, PRIMARY KEY (era, start)",
    "sources": "start bigint, shard int, id text, document blob, PRIMARY KEY ((start, shard), id)",
}
# Minutes expire by deletion, since the retention can change. Their space is freed only when a compaction brings a
# tombstone together with what it deletes. Levels soon do that, tiers by size take long, and time windows never do.
_EXPIRING = ("minutes", "sources")
_COMPACTION = "{'class': 'UnifiedCompactionStrategy', 'scaling_parameters': 'L10'}"

_STATEMENTS = {
    "add_minute": "INSERT INTO minutes (era, start) VALUES (0, ?)",
    "add": "INSERT INTO sources (start, shard, id, document) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
    "latest": "SELECT id, document FROM sources WHERE start = ? AND shard = ? AND id = ?",
    "minutes": "SELECT start FROM minutes WHERE era = 0 AND start >= ? AND start < ?",
    "ids": "SELECT id FROM sources WHERE start = ? AND shard = ?",
    "remove": "DELETE FROM sources WHERE start = ? AND shard = ?",
    "remove_minutes": "DELETE FROM minutes WHERE era = 0 AND start <= ?",
}

# The driver logs a traceback for each failed connection, which the pipeline reports in a line.
logging.getLogger("cassandra").setLevel(logging.CRITICAL)


def _key(id: str) -> tuple[int, int, str]:
    return start_of(id), zlib.crc32(id.encode()) % _SHARDS, id


class CassandraSourceLog:
    def __init__(self, url: SplitResult) -> None:
        self._url, self._keyspace = url, url.path.strip("/") or "forkmeter"
        self._name = f"Cassandra at {url.netloc.rpartition('@')[2]}"
        if not re.fullmatch("[a-z][a-z0-9_]{0,47}", self._keyspace):
            raise HistoryError(
                f"{self._name}: the keyspace must be lower-case letters, digits and underscores"
            )
        self._cluster: Any = None

    def _connect(self) -> None:
        url = self._url
        profile = ExecutionProfile(consistency_level=ConsistencyLevel.LOCAL_QUORUM, request_timeout=_SECONDS)
        self._cluster = Cluster(
            [url.hostname],
            url.port or 9042,
            auth_provider=url.username
            and PlainTextAuthProvider(unquote(url.username), unquote(url.password or "")),
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        )
        self._session = session = self._cluster.connect()
        if self._keyspace not in self._cluster.metadata.keyspaces:
            copies = min(len(self._cluster.metadata.all_hosts()), 3)
            session.execute(
                f"""CREATE KEYSPACE IF NOT EXISTS "{self._keyspace}" WITH replication =
                {{'class': 'SimpleStrategy', 'replication_factor': {copies}}}"""
            )
        session.set_keyspace(self._keyspace)
        known = getattr(self._cluster.metadata.keyspaces.get(self._keyspace), "tables", {})
        for table, columns in _TABLES.items():
            if table not in known:
                session.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        found = session.execute("SELECT version FROM format WHERE name = 'history'").one()
        if not found:
            session.execute("INSERT INTO format (name, version) VALUES ('history', %s)", [VERSION])
        elif found.version != VERSION:
            raise HistoryError(f"it has version {found.version}, but this release reads version {VERSION}")
        self._set_compaction()
        self._prepared = {name: session.prepare(text) for name, text in _STATEMENTS.items()}

    def _set_compaction(self) -> None:
        """Of new tables and the first release's alike. Any strategy but Cassandra's default is a site's choice."""
        select = "SELECT table_name, compaction FROM system_schema.tables WHERE keyspace_name = %s"
        for table, compaction in list(self._session.execute(select, [self._keyspace])):
            if table in _EXPIRING and compaction["class"].endswith("SizeTieredCompactionStrategy"):
                alter = f'ALTER TABLE "{self._keyspace}".{table} WITH compaction = {_COMPACTION}'
                try:
                    self._session.execute(alter)
                except (Unauthorized, ConfigurationException) as error:  # the second is from before 5.0
                    warn_once(
                        f"{self._name} will be slow to free expired minutes' space, "
                        f"since it refused `{alter}`: {error!s:.300}"
                    )

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if not self._cluster:
                self._connect()
            yield
        except (
            OSError,
            DriverException,
            NoHostAvailable,
            ConnectionException,
            ErrorMessage,
            HistoryError,
        ) as error:
            self.close()
            causes = error.errors.values() if isinstance(error, NoHostAvailable) else [error]
            raise HistoryError(f"{self._name}: {next(iter(causes), 'no node is up')!s:.300}") from None

    def _run(self, statement: str, arguments: Sequence[Sequence[object]]) -> list[Any]:
        with self._connected():
            results = execute_concurrent_with_args(self._session, self._prepared[statement], arguments)
            return [row for _, rows in results for row in rows]

    def append(self, documents: Sequence[Document]) -> None:
        self._run("add_minute", list({(each.start,) for each in documents}))
        self._run("add", [(*_key(each.id), pack(each), each.last_published * 1000) for each in documents])

    def latest(self, ids: Sequence[str]) -> dict[str, Document]:
        return {id: unpack_document(data) for id, data in self._run("latest", list(map(_key, ids)))}

    def ids(self, since: int, until: int) -> Iterator[str]:
        for (start,) in self._run("minutes", [(since, until)]):
            yield from (id for (id,) in self._run("ids", [(start, shard) for shard in range(_SHARDS)]))

    def expire(self, before: int) -> None:
        if starts := [start for (start,) in self._run("minutes", [(0, before)])]:
            self._run("remove", [(start, shard) for start in starts for shard in range(_SHARDS)])
            self._run("remove_minutes", [(starts[-1],)])

    def close(self) -> None:
        cluster, self._cluster = self._cluster, None
        if cluster:
            cluster.shutdown()
