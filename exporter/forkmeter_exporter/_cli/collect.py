"""`forkmeter collect`."""

import ctypes
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from forkmeter import _switch
from forkmeter_collector._apps import Apps
from forkmeter_exporter._address import Address, address_of
from forkmeter_exporter._cli import history, options, values
from forkmeter_exporter._history.service import ConsumerSettings, Pipeline
from forkmeter_exporter._history.target import Target
from forkmeter_exporter._http import systemd
from forkmeter_exporter._http.access import Access, addresses_of
from forkmeter_exporter._http.server import Server
from forkmeter_exporter._http.web import Web
from forkmeter_exporter._otlp.pusher import Pusher
from forkmeter_exporter._otlp.settings import Settings, SettingsError, settings_for
from forkmeter_exporter._quota.store import Store
from forkmeter_exporter._reports.traffic import TrafficLog
from forkmeter_exporter._rules.watcher import Watcher
from forkmeter_exporter._sentinel.heartbeat import keep_beating, side_door

_logger = logging.getLogger("forkmeter.collector")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # of malloc.h


def _in_background(job: Callable[..., object], *args: object) -> None:
    threading.Thread(target=job, args=args, daemon=True).start()


def _allow_more_open_files() -> None:
    """History keeps each app open, and the usual soft limit of 1,024 serves only programs that use select()."""
    import resource  # here, since Windows has none

    with suppress(OSError, ValueError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _give_large_blocks_back() -> None:
    """glibc learns to keep them otherwise, and each request thread would hold on to a large scrape's tables."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2**20)
        mallopt(_M_TRIM_THRESHOLD, 2**23)


def _refuse_flags(names: Iterable[str], why: str) -> None:
    """Variables pass, since a collector and a consumer may share an environment file."""
    for name in names:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name} {why}")


def _otlp_settings(url: str | None, interval: float | None) -> Settings | None:
    """The variables alone may be meant for the app's own tracer, so they never stop the collector."""
    try:
        settings = settings_for(url, interval, os.environ) if _switch.ENABLED else None
    except SettingsError as error:
        if url:
            raise click.UsageError(str(error)) from None
        _logger.warning("not pushing OTLP: %s", error)
        return None
    if interval and not settings and _switch.ENABLED:
        raise click.UsageError("--otlp-interval needs --otlp")
    return settings


@click.command()
@options.apps(
    "Serve only this app; repeat for several. By default $FORKMETER_APP, or every app that can be read."
)
@options.listen
@options.token("read", "Require this bearer token for everything but /healthz.")
@options.token("write", "Allow changes over HTTP with this bearer token.")
@click.option(
    "--write-from",
    type=values.Parsed("host", addresses_of),
    multiple=True,
    envvar="FORKMETER_WRITE_FROM",
    help="Allow changes over HTTP from this host, such as a Sentinel dashboard's, with no token.",
)
@click.option(
    "--serve-stacks",
    is_flag=True,
    envvar="FORKMETER_SERVE_STACKS",
    help="Let whoever may read see stuck workers' stacks at /workers?stacks=true.",
)
@click.option(
    "--dashboard",
    type=values.ADDRESS,
    envvar="FORKMETER_DASHBOARD",
    help="Send heartbeats to this Sentinel dashboard. Needs one --app.",
)
@click.option(
    "--rules",
    type=click.Path(path_type=Path),
    envvar="FORKMETER_RULES",
    help="Keep the named apps' rules in step with this file.",
)
@click.option(
    "--quota-store",
    type=values.Parsed("url", Store),
    envvar="FORKMETER_QUOTA_STORE",
    help="Hold shared quotas and clusterMode rules across hosts, through this Redis or Valkey.",
)
@click.option(
    "--traffic-interval",
    type=options.seconds(),
    default=60,
    envvar="FORKMETER_TRAFFIC_INTERVAL",
    show_default=True,
    help="How often to log calls and bytes by request code; 0 for never.",
)
@click.option(
    "--otlp",
    metavar="URL",
    help="Push the metrics to this OTLP/HTTP receiver. By default $OTEL_EXPORTER_OTLP_ENDPOINT, if that is set.",
)
@click.option(
    "--otlp-interval",
    type=options.seconds(0.1, 86_400),
    help="How often to push. By default $OTEL_METRIC_EXPORT_INTERVAL, or 60 seconds.",
)
@history.target("Record every second's figures. ", required=False)
@click.option(
    "--history-interval",
    type=options.seconds(1, 60),
    default=10,
    envvar="FORKMETER_HISTORY_INTERVAL",
    show_default=True,
    help="How often history is brought up to date.",
)
@click.option(
    "--spool-limit",
    type=click.IntRange(1, 1_000_000),
    default=256,
    envvar="FORKMETER_SPOOL_LIMIT",
    show_default=True,
    metavar="MIB",
    help="How much history may wait for the queue before the oldest is dropped.",
)
@history.consuming
def collect(
    names: tuple[str, ...],
    listen: Address,
    read_token: str | None,
    write_token: str | None,
    write_from: tuple[frozenset[str], ...],
    serve_stacks: bool,
    dashboard: Address | None,
    rules: Path | None,
    quota_store: Store | None,
    traffic_interval: float,
    otlp: str | None,
    otlp_interval: float | None,
    target: str | None,
    history_interval: float,
    spool_limit: int,
    **consuming: Any,
) -> None:
    """Serve /metrics, the web page and Sentinel's commands."""
    options.need_linux()
    # Windows cannot import these.
    from forkmeter_exporter._quota.job import Settler
    from forkmeter_exporter._run.keeper import Handover

    if not _switch.ENABLED:  # it may share the app's environment, and a sidecar that exits takes its pod down
        _logger.warning("forkmeter is switched off, because %s; no app will be read", _switch.WHY_OFF)
    if dashboard and len(names) != 1:
        raise click.UsageError(
            "--dashboard needs exactly one --app, since a dashboard knows one app per port"
        )
    if rules and not names:
        raise click.UsageError("--rules needs --app, to say whose rules they are")
    pushing = _otlp_settings(otlp, otlp_interval)
    pipeline = Pipeline(Target(target, create=True)) if target else None
    if not (pipeline and pipeline.target.is_embedded):
        _refuse_flags(consuming, "is for the consumers of a fleet" if pipeline else "needs --history")
    watcher = Watcher(rules, list(names)) if rules else None
    handover = click.get_current_context().find_object(Handover)  # from `forkmeter run`
    listeners = [handover.listener] if handover else systemd.inherited_sockets() or [values.listen_on(listen)]
    if any(listener.family == socket.AF_UNIX for listener in listeners):
        raise click.ClickException("systemd passed a Unix socket; give ListenStream= an address and a port")
    if door := dashboard and side_door(dashboard, address_of(listeners[0])):
        listeners.append(door)

    _give_large_blocks_back()
    apps = Apps(names)
    access = Access(read_token, write_token, frozenset[str]().union(*write_from), serve_stacks)
    web = Web(apps, access, pipeline)
    if pusher := pushing and Pusher(pushing, partial(web.families, with_fine=True)):
        web.add_job(pusher)
    if settler := Settler(apps, quota_store) if quota_store and _switch.ENABLED else None:
        web.add_job(settler)
    server = Server(web, listeners)
    if pipeline:
        _allow_more_open_files()
        if pipeline.target.is_embedded:
            pipeline.consume(ConsumerSettings(**consuming))
        pipeline.record(apps, history_interval, spool_limit * 2**20)
    if watcher:
        watcher.look()
        _in_background(watcher.run)
    _in_background(web.recorder.run)
    if traffic_interval:
        _in_background(TrafficLog(apps).run, traffic_interval)
    if dashboard:
        _in_background(keep_beating, dashboard, names[0], address_of(door or listeners[0]))
    for listener in listeners:
        _logger.info("serving %s on http://%s", ", ".join(names) or "every app", address_of(listener))
    if pusher:
        pusher.start()
    if settler:
        settler.start()
    if handover:
        handover.say_ready()
    server.run()
    if settler:
        settler.stop()
    if pusher:
        pusher.stop()
    if pipeline:
        pipeline.stop()
