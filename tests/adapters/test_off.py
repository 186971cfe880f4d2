"""Switched off, an app gets back what it would from a forkmeter that has no rules, and nothing else happens."""

import json

import pytest

from tests.support.processes import run_python


def tour(first="", *, refuse_everything):
    code = f"{first}\nfrom tests.adapters import tour; tour.main({refuse_everything})"
    return json.loads(run_python(code).stdout)


@pytest.mark.parametrize(
    ("switch", "why"),
    [
        ("from tests.support.laptop import pretend; pretend('win32')", "it needs Linux, and this is win32"),
        pytest.param(
            "import os; os.environ['FORKMETER_ENABLED'] = '0'",
            "FORKMETER_ENABLED is 0",
            marks=pytest.mark.long,
        ),
    ],
    ids=["Windows", "variable"],
)
def test_the_whole_api_works_and_records_refuses_and_touches_nothing(switch, why):
    on, off = tour(refuse_everything=False), tour(switch, refuse_everything=True)

    assert off["seen"] == on["seen"]
    assert (on["touched"], on["has_core"], all(on["recorded"]), on["warned"]) == (True, True, True, [])
    assert (off["touched"], off["has_core"], off["recorded"]) == (False, False, [0, 0])
    assert off["warned"] == [
        f"tour.py: forkmeter is switched off, because {why}, so this app has recorded nothing"
    ]
