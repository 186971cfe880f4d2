import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

import forkmeter.testing
from tests.conformance.replay import Thread, replay
from tests.support.processes import Children

FOLDER = Path(os.environ.get("FORKMETER_SCENARIOS") or Path(__file__).with_name("scenarios"))
SCENARIOS = sorted(FOLDER.glob("*.json"))
assert SCENARIOS, f"there are no scenarios in {FOLDER}"
# An async entry is made by one thread and used by another, which processes cannot do.
IN_PROCESSES = [path for path in SCENARIOS if "async" not in json.loads(path.read_bytes())["features"]]


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(path):
    scenario = json.loads(path.read_bytes())
    with forkmeter.testing.App(start_ms=scenario["start_ms"]) as app, ExitStack() as stack:
        replay(scenario["steps"], app, lambda: Thread(stack))


@pytest.mark.parametrize("path", IN_PROCESSES, ids=lambda path: path.stem)
def test_scenario_with_a_process_for_each_thread(path):
    scenario = json.loads(path.read_bytes())
    with forkmeter.testing.App(start_ms=scenario["start_ms"]) as app, Children() as children:
        replay(scenario["steps"], app, children.fork)
