"""Print the Grafana dashboard. `make dashboard` stores it in the package."""

import json
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import LegendDisplayMode
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
APP = 'application=~"$application", instance=~"$instance"'
RESOURCE = f'{APP}, resource=~"$resource"'
REQUESTS = f'{RESOURCE}, inbound="true"'
ENDPOINT = f'{APP}, endpoint=~"$resource"'
MOST_LINES = 20


def rate(metric: str, by: str, of: str = RESOURCE) -> str:
    return f"sum by ({by}) (rate(forkmeter_{metric}{{{of}}}[$__rate_interval]))"


def top(expression: str) -> str:
    return f"topk({MOST_LINES}, {expression})"


def labelled(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression}, "{label}", "{value}", "", "")'


def quantile(percent: int, histogram: str, by: str, of: str = RESOURCE) -> str:
    """From the native histogram, or else the classic one. With no calls it is NaN, which `>= 0` drops."""
    native, classic = rate(histogram, by, of), rate(f"{histogram}_bucket", f"le, {by}", of)
    return f"(histogram_quantile({percent / 100}, {native}) or histogram_quantile({percent / 100}, {classic})) >= 0"


def percentiles(histogram: str, of: str) -> str:
    each = (labelled(quantile(p, histogram, "application", of), "percentile", f"p{p}") for p in (50, 95, 99))
    return " or ".join(each)


def with_abandoned(metric: str) -> str:
    """By resource. Either part may be missing, and then `+` would give nothing."""
    abandoned = labelled(rate("abandoned_total", "resource"), "end", "abandoned")
    return f"sum by (resource) ({rate(metric, 'resource')} or {abandoned})"


def per_request(inner: str) -> str:
    requests = rate("endpoint_calls_total", "endpoint", ENDPOINT)
    return top(f"({inner}) / on (endpoint) group_left () ({requests} > 0)")


def parts_of_a_request() -> str:
    """Only the calls whose parent is the endpoint, since their time includes that of all below them."""
    requests = rate("endpoint_calls_total", "endpoint", ENDPOINT)
    as_parents = f'label_replace({requests}, "parent", "$1", "endpoint", "(.*)")'
    inner = rate("inner_seconds_total", "endpoint, parent, resource", ENDPOINT)
    own = labelled(rate("own_seconds_total", "endpoint", ENDPOINT), "resource", "(own time)")
    return f"sum by (endpoint, resource) ({inner} and on (endpoint, parent) {as_parents}) or {own}"


def refusals(dry_run: str) -> str:
    return top(rate("rule_refusals_total", "application, kind, rule", f'{APP}, dry_run="{dry_run}"'))


def query(expression: str, legend: str) -> Any:
    return prometheus.Dataquery().expr(expression).legend_format(legend).ref_id("A").datasource(SOURCE)


def described(panel: Any, title: str, description: str, unit: str) -> Any:
    return panel.title(title).description(description).unit(unit).datasource(SOURCE).span(8).height(8)


def graph(title: str, description: str, unit: str, expression: str, legend: str = "{{resource}}") -> Any:
    legends = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    panel = described(timeseries.Panel(), title, description, unit)
    return panel.min(0).legend(legends).with_target(query(expression, legend))


def heat_map() -> Any:
    native = rate("call_duration_seconds", "", REQUESTS)
    classic = rate("call_duration_seconds_bucket", "le", REQUESTS)
    either = f"{native} or ({classic} unless on () histogram_count({native}))"
    buckets = query(either, "{{le}}").format(PromQueryFormat.HEATMAP)
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
    panel = described(heatmap.Panel(), "Durations", "Requests each second, by how long they took.", "reqps")
    return panel.calculate(False).color(colours).y_axis(heatmap.YAxisConfig().unit("s")).with_target(buckets)


def deploys() -> dict[str, object]:
    """A version that was not there a step ago, in an app that had another. The SDK lacks the last two fields."""
    info, versions = f"forkmeter_app_info{{{APP}}}", "max by (application, version)"
    new = f"({versions} ({info}) unless {versions} ({info} offset $__interval))"
    others = f"({versions} (last_over_time({info}[1h] offset $__interval)) unless {new})"
    marks = dashboard.AnnotationQuery().name("Deploys").datasource(SOURCE).enable(True).icon_color("purple")
    made = json.loads(JSONEncoder().encode(marks.expr(f"{new} and on (application) {others}").build()))
    return {**made, "step": "1m", "titleFormat": "{{application}} {{version}}"}


def variable(name: str, selector: str) -> Any:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({selector}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


PERCENTILE = "{{application}} {{percentile}}"
PART = "{{endpoint}}: {{resource}}"
RULE = "{{application}} {{kind}} {{rule}}"
PER_HOST = "{{application}} {{instance}}"
ROWS = {
    "Calls": [
        graph(
            "Requests",
            "Inbound calls that ended each second, by response code, or as abandoned.",
            "reqps",
            rate("calls_total", "response_code", REQUESTS)
            + " or "
            + labelled(rate("abandoned_total", "", REQUESTS) + " > 0", "response_code", "abandoned"),
            "{{response_code}}",
        ),
        graph(
            "Rate",
            "Calls that finished each second, nested ones too.",
            "ops",
            top(rate("calls_total", "resource")),
        ),
        graph(
            "Errors",
            "The share of calls that failed or were abandoned.",
            "percentunit",
            top(f"{with_abandoned('errors_total')} / ({with_abandoned('calls_total')} > 0)"),
        ),
    ],
    "Latency": [
        graph(
            "Request percentiles",
            "Of inbound calls. With native histograms they are within 4.4%, and with classic ones rough.",
            "s",
            percentiles("call_duration_seconds", REQUESTS),
            PERCENTILE,
        ),
        heat_map().span(16),
        *(
            graph(title, description, "s", top(quantile(percent, "call_duration_seconds", "resource")))
            for percent, title, description in (
                (50, "Median", "Half of the calls took longer."),
                (95, "95th percentile", "One call in twenty took longer."),
                (99, "99th percentile", "One call in a hundred took longer."),
            )
        ),
    ],
    "Breakdown": [
        graph(
            "Time per request",
            "Where each endpoint's time goes: the calls that it makes itself, and its own time.",
            "s",
            per_request(parts_of_a_request()),
            PART,
        ),
        graph(
            "Calls per request",
            "Inner calls at any depth. A step at a deploy may be an N+1 query.",
            "short",
            per_request(rate("inner_calls_total", "endpoint, resource", ENDPOINT)),
            PART,
        ),
        graph(
            "Inner errors",
            "Inner calls that failed each second, by the endpoint that made them.",
            "ops",
            top(rate("inner_errors_total", "endpoint, resource", ENDPOINT) + " > 0"),
            PART,
        ),
    ],
    "Saturation": [
        graph(
            "Utilisation",
            "The share of the workers' time in which they had a request in hand.",
            "percentunit",
            f"rate(forkmeter_busy_seconds_total{{{APP}}}[$__rate_interval])"
            f" / (avg_over_time(forkmeter_workers{{{APP}}}[$__rate_interval]) > 0)",
            PER_HOST,
        ),
        graph(
            "Queue time",
            "How long requests waited before the app. The proxy must send X-Request-Start.",
            "s",
            percentiles("queue_duration_seconds", APP),
            PERCENTILE,
        ),
        graph(
            "Listen backlog",
            "Connections that wait for a worker to accept them.",
            "short",
            f"sum by (application, instance) (forkmeter_listen_backlog{{{APP}}})",
            PER_HOST,
        ),
    ],
    "Objectives": [
        graph(
            f"{objective.capitalize()} burn rate",
            "Over the last hour, on all hosts. Above 1, the objective is missed. It needs forkmeter-burn.yml.",
            "short",
            f'application:forkmeter_burn:rate1h{{application=~"$application", objective="{objective}"}}',
            "{{application}}",
        ).span(12)
        for objective in ("availability", "latency")
    ],
    "Refusals": [
        graph(
            "Blocked",
            "Calls refused each second, by the kind of rule.",
            "ops",
            top(rate("blocked_total", "resource, kind")),
            "{{resource}} {{kind}}",
        ),
        graph(
            "Refusals by rule", "Calls that each rule refused each second.", "ops", refusals("false"), RULE
        ),
        graph("Dry runs", "Calls that a rule on trial would have refused.", "ops", refusals("true"), RULE),
    ],
    "Callers and traffic": [
        graph(
            "Origins",
            "Inbound calls each second, by the caller's own name for itself.",
            "reqps",
            top(rate("calls_total", "origin", REQUESTS)),
            "{{origin}}",
        ),
        graph(
            "Traffic by request code",
            "Bytes each second of finished calls.",
            "Bps",
            top(rate("traffic_bytes_total", "request_code, direction", f'{RESOURCE}, request_code!=""')),
            "{{request_code}} {{direction}}",
        ),
        graph(
            "First byte",
            "The 95th percentile of the time until a streamed answer begins.",
            "s",
            top(quantile(95, "first_byte_seconds", "resource")),
        ),
    ],
    "Stuck calls": [
        graph(
            "In flight",
            "Calls that are running now.",
            "short",
            top(f"sum by (resource) (forkmeter_in_flight{{{RESOURCE}}})"),
        ),
        graph(
            "Oldest call",
            "How long the oldest running call has taken so far. A steady climb is a stuck worker.",
            "s",
            top(f"max by (resource) (forkmeter_oldest_call_age_seconds{{{RESOURCE}}})"),
        ),
        graph(
            "Abandoned",
            "Calls that never exited, as when a time-out killed their worker.",
            "short",
            top(rate("abandoned_total", "resource").replace("(rate(", "(increase(")),
        ),
    ],
    "Workers": [
        graph(
            "Workers",
            "Live workers, without masters.",
            "short",
            f"forkmeter_workers{{{APP}}}",
            PER_HOST,
        ),
        graph(
            "Worker CPU",
            "The workers' CPU time, where 100% is one core.",
            "percentunit",
            f"sum by (application, instance) (rate(forkmeter_worker_cpu_seconds_total{{{APP}}}[$__rate_interval]))",
            PER_HOST,
        ),
        graph(
            "Worker memory",
            "Resident memory of the largest worker.",
            "bytes",
            f"max by (application, instance) (forkmeter_worker_resident_memory_bytes{{{APP}}})",
            PER_HOST,
        ),
    ],
    "Segment": [
        graph(
            "Series in use",
            "Those used within retire_after, as a share of max_series. From seven eighths on, new names may overflow.",
            "percentunit",
            f"forkmeter_active_series{{{APP}}} / forkmeter_series_limit{{{APP}}}",
            PER_HOST,
        ),
        graph(
            "Shared memory", "What the segment holds.", "bytes", f"forkmeter_segment_bytes{{{APP}}}", PER_HOST
        ),
        graph(
            "Overflow",
            "Calls each second that were counted under __overflow__ for lack of room.",
            "ops",
            f"rate(forkmeter_overflowed_calls_total{{{APP}}}[$__rate_interval])",
            PER_HOST,
        ),
        graph(
            "Overflow of own metrics",
            "Updates each second of the app's own metrics whose label set found no room.",
            "ops",
            f"rate(forkmeter_overflowed_updates_total{{{APP}}}[$__rate_interval])",
            PER_HOST,
        ),
        graph(
            "Degraded",
            "How many apps and hosts suffer for each reason. `forkmeter doctor` has the cures.",
            "short",
            f"sum by (reason) (forkmeter_degraded{{{APP}}})",
            "{{reason}}",
        ),
    ],
}

board = (
    dashboard.Dashboard("forkmeter")
    .uid("forkmeter")
    .description(f"Calls in pre-fork Python servers. A panel shows at most its {MOST_LINES} largest lines.")
    .tags(["forkmeter"])
    .time("now-1h", "now")
    .refresh("30s")
    .tooltip(model.DashboardCursorSync.CROSSHAIR)
    .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    .with_variable(variable("application", "forkmeter_series"))
    .with_variable(variable("instance", 'forkmeter_series{application=~"$application"}'))
    .with_variable(variable("resource", f"forkmeter_in_flight{{{APP}}}"))
)
numbers = iter(range(1, 100))
for title, panels in ROWS.items():
    board.with_row(dashboard.Row(title).id(next(numbers)))
    for panel in panels:
        board.with_panel(panel.id(next(numbers)))
whole = json.loads(JSONEncoder().encode(board.build()))
print(json.dumps(whole | {"annotations": {"list": [deploys()]}}, sort_keys=True, indent=2))
