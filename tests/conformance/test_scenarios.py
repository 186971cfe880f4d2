import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

import forkmeter.testing
from tests.conformance.replay import Thread, replay

FOLDER = Path(os.environ.get("FORKMETER_SCENARIOS") or Path(__file__).with_name("scenarios"))
SCENARIOS = sorted(FOLDER.glob("*.json"))
assert SCENARIOS, f"there are no scenarios in {FOLDER}"


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(path):
    scenario = json.loads(path.read_bytes())
    if any(step["op"] == "rules" for step in scenario["steps"]):
        pytest.skip("needs rules")
    with forkmeter.testing.App(start_ms=scenario["start_ms"]) as app, ExitStack() as stack:
        replay(scenario["steps"], app, lambda: Thread(stack))
