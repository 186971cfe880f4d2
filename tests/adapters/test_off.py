"""Switched off, an app gets back what it would from a forkmeter that has no rules, and nothing else happens."""

import json

from tests.support.processes import run_python

OFF = {"FORKMETER_ENABLED": "0"}


def tour(platform="linux", is_off=False):
    laptop = "" if platform == "linux" else f"from tests.support.laptop import pretend; pretend({platform!r})"
    code = f"{laptop}\nfrom tests.adapters import tour; tour.main(refuse_everything={is_off})"
    return json.loads(run_python(code, env=OFF if is_off and not laptop else {}).stdout)


def test_the_whole_api_works_and_records_refuses_and_touches_nothing():
    on = tour()
    assert (on["touched"], on["has_core"], all(on["recorded"]), on["warned"]) == (True, True, True, [])

    for platform, why in ("linux", "FORKMETER_ENABLED is 0"), ("win32", "it needs Linux, and this is win32"):
        off = tour(platform, is_off=True)
        assert off["seen"] == on["seen"]
        assert (off["touched"], off["has_core"], off["recorded"]) == (False, False, [0, 0])
        assert off["warned"] == [
            f"tour.py: forkmeter is switched off, because {why}, so this app has recorded nothing"
        ]
