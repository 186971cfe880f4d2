"""Print the Grafana dashboard. `make dashboard` stores it in the package."""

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
MOST_LINES = 20


def rate(metric: str, by: str, also: str = "") -> str:
    return f"sum by ({by}) (rate(forkmeter_{metric}{{{RESOURCE}{also}}}[$__rate_interval]))"


def top(expression: str) -> str:
    return f"topk({MOST_LINES}, {expression})"


def quantile(share: float) -> str:
    return top(f"histogram_quantile({share}, {rate('call_duration_seconds_bucket', 'resource, le')}) >= 0")


def query(expression: str, legend: str) -> Any:
    return prometheus.Dataquery().expr(expression).legend_format(legend).ref_id("A").datasource(SOURCE)


def described(panel: Any, title: str, description: str, unit: str) -> Any:
    return panel.title(title).description(description).unit(unit).datasource(SOURCE).span(8).height(8)


def graph(title: str, description: str, unit: str, expression: str, legend: str = "{{resource}}") -> Any:
    legends = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    panel = described(timeseries.Panel(), title, description, unit)
    return panel.min(0).legend(legends).with_target(query(expression, legend))


def heat_map() -> Any:
    buckets = query(rate("call_duration_seconds_bucket", "le"), "{{le}}").format(PromQueryFormat.HEATMAP)
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
    panel = described(heatmap.Panel(), "Durations", "Calls a second in each duration bucket.", "s")
    return panel.calculate(False).color(colours).y_axis(heatmap.YAxisConfig().unit("s")).with_target(buckets)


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


INBOUND = ', inbound="true"'
PER_HOST = "{{application}} {{instance}}"
ROWS = {
    "Calls": [
        graph(
            "Requests",
            "Inbound calls that finished each second, by response code.",
            "reqps",
            rate("calls_total", "response_code", INBOUND),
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
            "The share of finished calls that failed.",
            "percentunit",
            top(f"{rate('errors_total', 'resource')} / ({rate('calls_total', 'resource')} > 0)"),
        ),
    ],
    "Latency": [
        graph("Median", "Half of the calls took less, as estimated from the buckets.", "s", quantile(0.5)),
        graph("99th percentile", "One call in a hundred took longer.", "s", quantile(0.99)),
        heat_map(),
    ],
    "Callers and traffic": [
        graph(
            "Origins",
            "Inbound calls each second, by the caller's own name for itself.",
            "reqps",
            top(rate("calls_total", "origin", INBOUND)),
            "{{origin}}",
        ),
        graph(
            "Traffic by request code",
            "Bytes each second of finished calls.",
            "Bps",
            top(rate("traffic_bytes_total", "request_code, direction", ', request_code!=""')),
            "{{request_code}} {{direction}}",
        ),
        graph(
            "Blocked",
            "Calls refused each second, by the kind of rule.",
            "ops",
            top(rate("blocked_total", "resource, kind")),
            "{{resource}} {{kind}}",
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
            "Utilisation",
            "The share of the workers' time in which they had a request in hand.",
            "percentunit",
            f"rate(forkmeter_busy_seconds_total{{{APP}}}[$__rate_interval])"
            f" / (avg_over_time(forkmeter_workers{{{APP}}}[$__rate_interval]) > 0)",
            PER_HOST,
        ),
        graph(
            "Listen backlog",
            "Connections that wait for a worker to accept them.",
            "short",
            f"sum by (application, instance) (forkmeter_listen_backlog{{{APP}}})",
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
print(JSONEncoder(sort_keys=True, indent=2).encode(board.build()))
