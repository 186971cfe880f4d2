"""`forkmeter files`."""

from pathlib import Path

import click

_SHIPPED = Path(__file__).parents[1] / "_files"


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace files that differ.")
def files(directory: Path, force: bool) -> None:
    """Write the Grafana dashboard, Prometheus's configuration and rules, and the systemd units."""
    sources = (path for kind in _SHIPPED.iterdir() for path in kind.rglob("*") if path.is_file())
    contents = {directory / path.relative_to(_SHIPPED): path.read_bytes() for path in sorted(sources)}
    try:
        for path, content in contents.items():
            if not force and path.exists() and path.read_bytes() != content:
                raise click.ClickException(f"{path} differs, so nothing was written; --force replaces it")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            click.echo(path)
    except OSError as error:
        raise click.ClickException(f"cannot write {error.filename or directory}: {error.strerror}") from None
