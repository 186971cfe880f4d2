"""The index in OpenSearch, one for each day, through REST calls that Elasticsearch also has."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from forkmeter_collector._documents import Document
from forkmeter_collector._durations import BUCKETS, pack, unpack
from forkmeter_exporter._history.documents import LABELS, STEPS, SUMS, TAG, HistoryError, Rate, Rated
from forkmeter_exporter._history.http import Service
from forkmeter_exporter._history.parts import Selection, Sum

VERSION = 1

_SECONDS = 50
_PAGE = 1000
_STARTING_TRIES = 12  # each day's index answers 503 for a moment while it is being made
_Json = dict[str, Any]

# A new index takes only the matching template of the highest priority, and two that overlap may not have the same.
# So ours is above any that a site is likely to give a catch-all, and is no round number.
_PRIORITY = 1_000_008_719

# A day's index has a copy if there is a second node to keep it, and is healthy if there is none.
_SETTINGS = {"number_of_shards": 1, "auto_expand_replicas": "0-1", "codec": "best_compression"}

_MAPPINGS = {
    "date_detection": False,
    "dynamic_templates": [{"fields": {"path_match": "fields.*", "mapping": {"type": "keyword"}}}],
    "properties": {
        **{name: {"type": "keyword"} for name in ("id", *LABELS, "tags")},
        **{name: {"type": "long"} for name in ("start", "last_published", *SUMS)},
        **{name: {"type": "double"} for name in ("price", "price_per_call", "price_per_gigabyte")},
        "inbound": {"type": "boolean"},
        "@timestamp": {"type": "date"},
        "seconds": {"type": "object", "enabled": False},
        "buckets": {"type": "long", "index": False},
    },
}

# `buckets` has a document's durations, each as calls * BUCKETS + bucket. An index that was made from the first
# release's template maps such a list by itself, and lacks the field until a document has brought it.
_ADD_BUCKETS = {
    "init_script": "state.calls = new HashMap()",
    "map_script": f"""if (doc.containsKey('buckets')) for (long each : doc['buckets']) {{
        long bucket = each % {BUCKETS};
        state.calls[bucket] = state.calls.getOrDefault(bucket, 0L) + each / {BUCKETS};
    }}""",
    "combine_script": """def calls = new HashMap();
    for (each in state.calls.entrySet()) calls[each.getKey().toString()] = each.getValue();
    return calls""",
    "reduce_script": """def calls = new HashMap();
    for (shard in states) if (shard != null) for (each in shard.entrySet())
        calls[each.getKey()] = calls.getOrDefault(each.getKey(), 0L) + each.getValue();
    return calls""",
}


def _day(second: int) -> str:
    return time.strftime("%Y.%m.%d", time.gmtime(second))


def _query(selection: Selection) -> _Json:
    terms = [{"term": {name: value}} for name, value in selection.labels.items()]
    return {
        "bool": {"filter": [{"range": {"start": {"gte": selection.since, "lt": selection.until}}}, *terms]}
    }


def _rated(source: _Json) -> Rated:
    document = msgspec.convert(source, Document)
    document.durations = pack({each % BUCKETS: each // BUCKETS for each in source.get("buckets", ())})
    return Rated(document, msgspec.convert(source, Rate))


def _grouping(name: str) -> _Json:
    if name in STEPS:
        return {"histogram": {"field": "start", "interval": STEPS[name]}}
    field = name if name in LABELS else "tags" if name == TAG else f"fields.{name}"
    return {"terms": {"field": field, "missing_bucket": True}}


class OpenSearchIndex:
    def __init__(self, url: str) -> None:
        self._service = Service(url, _SECONDS)
        self._base, _, name = (self._service.url.path or "").rstrip("/").rpartition("/")
        if not re.fullmatch("[a-z0-9_-]{0,100}", name):
            raise HistoryError(
                f"{self._service.name}: the last part must be lower-case letters, digits, - and _"
            )
        self._prefix = f"{name or 'forkmeter'}.v{VERSION}"
        self._has_template = False

    def _ask(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        try:
            return self._service.ask(method, f"{self._base}/{path}", body, object, **options)
        except HistoryError:
            self._has_template = False  # it may come back empty
            raise

    def write(self, documents: Sequence[Rated]) -> dict[str, str]:
        if not self._has_template:
            template = {
                "index_patterns": [f"{self._prefix}.*"],
                "priority": _PRIORITY,
                "template": {"settings": _SETTINGS, "mappings": _MAPPINGS},
            }
            self._ask("PUT", f"_index_template/{self._prefix}", template)
            self._has_template = True
        lines: list[_Json] = []
        for each in documents:
            document = each.document
            action = {
                "_index": f"{self._prefix}.{_day(document.start)}",
                "_id": document.id,
                "version": document.last_published,
                "version_type": "external_gte",
            }
            fields = msgspec.structs.asdict(document) | msgspec.structs.asdict(each.rate)
            counts = unpack(fields.pop("durations"))
            fields["buckets"] = [calls * BUCKETS + bucket for bucket, calls in counts.items()]
            sums = dict(zip(SUMS, each.sums(), strict=True))
            lines += {"index": action}, fields | sums | {"@timestamp": document.start * 1000}
        body = msgspec.json.Encoder().encode_lines(lines)
        answer = self._ask("POST", "_bulk", body, content_type="application/x-ndjson")
        return {
            result["_id"]: f"{self._service.name} refused it: {result.get('error')!s:.300}"
            for result in (item["index"] for item in answer["items"])
            if result["status"] not in (200, 201, 409)  # the last means that it has a newer version
        }

    def _search(self, body: _Json) -> Any:
        path = f"{self._prefix}.*/_search?allow_partial_search_results=false"
        for _ in range(_STARTING_TRIES):
            if "error" not in (answer := self._ask("POST", path, body, also=[503])):
                return answer
            time.sleep(0.25)
        return self._ask("POST", path, body)

    def sums(self, selection: Selection, by: Sequence[str]) -> Iterator[Sum]:
        composite: _Json = {"size": _PAGE, "sources": [{name: _grouping(name)} for name in by or ["app"]]}
        sums = {name: {"sum": {"field": name}} for name in SUMS}
        groups = {"composite": composite, "aggs": {**sums, "durations": {"scripted_metric": _ADD_BUCKETS}}}
        while True:
            answer = self._search({"size": 0, "query": _query(selection), "aggs": {"groups": groups}})
            page = answer.get("aggregations", {}).get("groups", {})
            for bucket in page.get("buckets", ()):
                values = ((name, bucket["key"][name]) for name in by)
                group = tuple(
                    int(value) if name in STEPS else "" if value is None else value for name, value in values
                )
                counts = {int(number): calls for number, calls in bucket["durations"]["value"].items()}
                yield Sum(group, [bucket[name]["value"] for name in SUMS], pack(counts))
            if len(page.get("buckets", ())) < _PAGE:
                return
            composite["after"] = page["after_key"]

    def scan(self, selection: Selection) -> Iterator[Rated]:
        body: _Json = {"size": _PAGE, "query": _query(selection), "sort": ["start", "id"]}
        while True:
            hits = self._search(body)["hits"]["hits"]
            yield from (_rated(hit["_source"]) for hit in hits)
            if len(hits) < _PAGE:
                return
            body["search_after"] = hits[-1]["sort"]

    def expire(self, before: int) -> None:
        last = f"{self._prefix}.{_day(before)}"
        for name in self._ask("GET", f"{self._prefix}.*/_alias"):
            if name < last:
                self._ask("DELETE", name, also=[404])
            elif name == last:
                query = {"query": _query(Selection(0, before))}
                self._ask("POST", f"{name}/_delete_by_query?conflicts=proceed", query)

    def close(self) -> None:
        self._service.close()
