"""`forkmeter history`, and the options that `forkmeter collect` shares with it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

import click

from forkmeter_collector._documents import MINUTE
from forkmeter_exporter._address import Address, address_of
from forkmeter_exporter._cli import options, values
from forkmeter_exporter._history import messages, query, report, times
from forkmeter_exporter._history.messages import FAILURES, SOURCES, UPDATES, Failure
from forkmeter_exporter._history.parts import Delivery, Queue
from forkmeter_exporter._history.service import ConsumerSettings, Pipeline
from forkmeter_exporter._history.target import Target
from forkmeter_exporter._http.server import Server, idle
from forkmeter_exporter._http.web import ConsumerWeb

_Command = TypeVar("_Command", bound=Callable[..., object])

_BATCH = 1000
_WAIT_SECONDS = 5  # for messages that the queue has counted
_TIMES = "such as 10m (ago), 03:12:07, 2026-11-01 or 2026-11-01T03:12:07Z"

_logger = logging.getLogger("forkmeter.history")


def target(help: str = "", *, required: bool = True) -> Callable[[_Command], _Command]:
    return click.option(
        "--history",
        "target",
        metavar="TARGET",
        required=required,
        envvar="FORKMETER_HISTORY",
        help=f"{help}A SQLite file, or a .toml file that names a fleet's servers.",
    )


def _retention(text: str) -> int:
    if (seconds := times.span(text)) < 3600:
        raise ValueError(f"{text!r} is under an hour; months are given in days, such as 180d")
    return seconds


def consuming(command: _Command) -> _Command:
    for option in (
        click.option(
            "--retries",
            type=click.IntRange(0, 100_000),
            default=20,
            envvar="FORKMETER_RETRIES",
            show_default=True,
            help="How often a message is retried before it goes to the failure log.",
        ),
        click.option(
            "--retention",
            type=values.Parsed("span", _retention),
            default="62d",
            envvar="FORKMETER_RETENTION",
            show_default=True,
            help="Delete history that is older than this, which is at least 1h.",
        ),
        click.option(
            "--rates",
            metavar="FILE|URL",
            envvar="FORKMETER_RATES",
            help="The patterns that give history its teams, tags and prices.",
        ),
    ):
        command = option(command)
    return command


def _between(command: _Command) -> _Command:
    command = click.option(
        "--until", metavar="TIME", help="The first second to leave out. By default, none."
    )(command)
    return click.option("--since", metavar="TIME", required=True, help=f"The first second, {_TIMES}.")(
        command
    )


def _formats(command: _Command) -> _Command:
    command = options.as_json(command)
    return click.option("--format", type=click.Choice(report.FORMATS), default="table")(command)


@click.group()
def history() -> None:
    """Read and look after what `forkmeter collect --history` records."""


@history.command("query")
@target()
@_between
@click.option("--app", type=options.APP_NAME, help="Only this app. By default, all.")
@click.option("--host", help="Only this host.")
@click.option("--resource", help="Only this resource.")
@click.option("--origin", help="Only this caller.")
@click.option("--request-code", help="Only this request code.")
@click.option(
    "--by",
    metavar="NAME,...",
    multiple=True,
    default=["resource"],
    show_default=True,
    help="Group by host, app, resource, inbound, origin, request_code, second, minute, hour, day, tag, "
    "team or another field of the patterns. Give '' for one total.",
)
@_formats
def query_(
    target: str,
    since: str,
    until: str | None,
    by: tuple[str, ...],
    format: str,
    as_json: bool,
    **filters: Any,
) -> None:
    """Add up calls, errors, blocks, bytes and price between two times, with percentiles."""
    labels = {name: value for name, value in filters.items() if value is not None}
    question = query.Question(*query.time_range(since, until, time.time()), labels, query.groupings(by))
    with closing(Target(target).index()) as index:
        rows = query.answer(index, question)
    click.echo(report.render(question.columns, rows, "json" if as_json else format), nl=False)
    for note in query.notes(question, rows):
        click.echo(f"forkmeter: {note}", err=True)


@history.command()
@target()
@consuming
@click.option("--listen", type=values.ADDRESS, help="Serve this consumer's /metrics and /healthz here.")
@click.option("--until-empty", is_flag=True, help="Stop when no message is left.")
def consume(target: str, listen: Address | None, until_empty: bool, **given: Any) -> None:
    """Take messages from the queues to the source log and the index. Any number may run."""
    options.need_linux()
    if listen and until_empty:
        raise click.UsageError("--listen and --until-empty do not go together")
    pipeline, settings = Pipeline(Target(target, create=not until_empty)), ConsumerSettings(**given)
    if not settings.rates:
        _logger.warning(
            "there is no --rates, so what this consumer writes or refreshes has no team, tag or price"
        )
    if until_empty:
        count = 0
        with closing(pipeline.consumer(settings)) as consumer, closing(pipeline.target.queue()) as queue:
            while (taken := consumer.step(wait=0.5)) or queue.depth(SOURCES) + queue.depth(UPDATES):
                count += taken
        failed = int(sum(pipeline.health.failures.values()))
        click.echo(f"took {count} messages, of which {failed} went to the failure log")
        raise click.exceptions.Exit(int(failed > 0))
    listeners = [values.listen_on(listen)] if listen else []
    pipeline.consume(settings)
    where = "".join(f", with metrics on http://{address_of(each)}" for each in listeners)
    _logger.info("consuming %s%s", target, where)
    if listeners:
        Server(ConsumerWeb(pipeline.health), listeners).run()
    else:
        idle()


@history.command()
@target()
@_between
def reapply(target: str, since: str, until: str | None) -> None:
    """Have the consumers apply the present patterns to the minutes between two times."""
    options.need_linux()
    first, end = query.time_range(since, until, time.time())
    places, count = Target(target), 0
    with closing(places.source_log()) as log, closing(places.queue()) as queue:
        ids = log.ids(first - first % MINUTE, end)
        while batch := list(islice(ids, _BATCH)):
            queue.publish(UPDATES, list(map(messages.update, batch)))
            count += len(batch)
    click.echo(f"sent {count} updates")


def _batches(queue: Queue, count: int) -> Iterator[list[Delivery]]:
    """No more than were there at the start, since a replayed message may fail again at once."""
    while count > 0 and (batch := queue.receive([FAILURES], min(count, _BATCH), _WAIT_SECONDS)[:count]):
        count -= len(batch)
        yield batch


def _replay(queue: Queue, failures: list[Failure]) -> None:
    for name in (SOURCES, UPDATES):
        chosen = [each for each in failures if (each.queue == UPDATES) == (name == UPDATES)]
        queue.publish(name, [messages.with_retries(f.message, 0) if f.work() else f.message for f in chosen])


def _describe(failure: Failure) -> dict[str, object]:
    work = failure.work()
    return {
        "failed_at": times.show(failure.failed_at),
        "queue": failure.queue,
        "id": work.id if work else "",
        "reason": failure.reason,
        "message": failure.message.decode(errors="backslashreplace"),
    }


@history.command()
@target()
@click.option("--replay", is_flag=True, help="Send them all to their queues again, with fresh retries.")
@click.option("--discard", is_flag=True, help="Delete them all.")
@_formats
def failures(target: str, replay: bool, discard: bool, format: str, as_json: bool) -> None:
    """List the oldest 1,000 messages in the failure log. JSON and CSV have each in full."""
    options.need_linux()
    if replay and discard:
        raise click.UsageError("give either --replay or --discard")
    with closing(Target(target).queue()) as queue:
        count, done = queue.depth(FAILURES), 0
        if replay or discard:
            for batch in _batches(queue, count):
                if replay:
                    _replay(queue, [Failure.read(each.body) for each in batch])
                queue.acknowledge(batch)
                done += len(batch)
            click.echo(f"{'replayed' if replay else 'discarded'} {done} messages")
            return
        rows = [_describe(Failure.read(each.body)) for each in next(_batches(queue, count), [])]
    format = "json" if as_json else format
    columns = ["failed_at", "queue", "id", "reason", *["message"] * (format != "table")]
    click.echo(report.render(columns, rows, format), nl=False)
    if count > len(rows):
        click.echo(f"forkmeter: and {count - len(rows)} more", err=True)
