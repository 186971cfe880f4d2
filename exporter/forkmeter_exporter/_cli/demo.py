"""`forkmeter demo`."""

from importlib.util import find_spec

import click

from forkmeter_exporter._address import Address
from forkmeter_exporter._cli import options, values


@click.command()
@click.option(
    "--app", type=options.APP_NAME, default="demo", show_default=True, help="The name to record under."
)
@click.option("--seconds", type=options.seconds(), help="Stop after this long, not at Ctrl-C.")
@options.listen
def demo(app: str, seconds: float | None, listen: Address) -> None:
    """Run a small shop under gunicorn, with load and a collector."""
    options.need_segments()
    if missing := [name for name in ("gunicorn", "multiprocess") if not find_spec(name)]:
        raise click.ClickException(f"the demo needs more packages: pip install {' '.join(missing)}")
    from forkmeter_exporter._demo.run import run

    run(app, values.listen_on(listen), seconds)
