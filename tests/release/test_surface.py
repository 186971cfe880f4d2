from pathlib import Path

from tests.support.processes import run_python

PINNED = Path(__file__).with_name("surface.txt")


def test_the_public_surface_is_what_was_pinned():
    """A missing line breaks users' programs. A new one is a promise for good, so it is added by hand."""
    # In a process of its own, since importing forkmeter.rx patches Rx.
    present = run_python("from tests.release.surface import surface; print(*surface(), sep='\\n')").stdout

    assert present.splitlines() == PINNED.read_text().splitlines()
