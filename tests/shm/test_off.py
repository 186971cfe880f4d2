"""The switch, and that the stand-in keeps up with the C core. `tests/adapters/test_off.py` compares them in use."""

import ast
import inspect
from pathlib import Path

import pytest

import forkmeter
from forkmeter import _native
from forkmeter._off import native, rules
from tests.support.processes import run_python

OFF = {"FORKMETER_ENABLED": "0"}
ON_A_MAC = "from tests.support.laptop import pretend; pretend('darwin')\n"


def names_asked_of_the_core():
    """By the modules that run either way. The rest works on segments, and `absent.py` answers it."""
    package = Path(forkmeter.__file__).parent
    for path in package.rglob("*.py"):
        if path.relative_to(package).parts[0] in (
            "_prometheus",
            "_rules",
            "_segment",
            "_serving",
            "prometheus.py",
            "testing.py",
        ) or path.name in ("crowds.py", "status.py"):  # only an integration that is on uses these
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module == "forkmeter._native":
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "_native":
                yield node.attr


def test_the_stand_in_has_all_that_an_adapter_asks_of_the_core():
    asked = set(names_asked_of_the_core())

    assert {"entry", "watch_send"} <= asked
    assert asked - vars(native).keys() == set()
    assert vars(_native.Entry).keys() - set(dir(native.Entry)) == {"__del__"}


def parameters(function):
    arguments = function.args
    kinds = arguments.posonlyargs, arguments.args, arguments.kwonlyargs
    defaults = [ast.unparse(each) for each in (*arguments.defaults, *arguments.kw_defaults) if each]
    return [[each.arg for each in kind] for kind in kinds], defaults


def functions(path):
    body = ast.parse(Path(path).read_text()).body
    [entry] = [node for node in body if getattr(node, "name", "") == "Entry"]
    return {node.name: parameters(node) for node in (*body, *entry.body) if isinstance(node, ast.FunctionDef)}


def test_the_stand_in_has_the_cores_signatures_and_constants():
    real, ours = functions(Path(forkmeter.__file__).with_name("_native.pyi")), functions(native.__file__)
    shared = (real.keys() & ours.keys()) - {"set_hooks"}  # which takes any
    constants = [name for name in vars(native) if name.isupper() and name[0] != "_"]

    assert {"entry", "add_traffic"} <= shared
    assert {name: ours[name] for name in shared} == {name: real[name] for name in shared}
    assert [getattr(native, name) for name in constants] == [getattr(_native, name) for name in constants]
    assert inspect.signature(rules.load_rules, follow_wrapped=False) == inspect.signature(
        forkmeter.load_rules
    )


IS_ON = "import forkmeter; print(forkmeter._switch.ENABLED)"


@pytest.mark.parametrize(
    ("text", "is_on", "said"),
    [("0", False, ""), (" False", False, ""), ("", True, ""), ("nope", True, "stays on")],
)
def test_only_a_clear_no_switches_it_off(text, is_on, said):
    result = run_python(IS_ON, env={"FORKMETER_ENABLED": text})

    assert (result.stdout, bool(result.stderr), said in result.stderr) == (f"{is_on}\n", bool(said), True)


def test_another_platform_says_once_that_it_is_off_however_many_processes_there_are():
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {ON_A_MAC + IS_ON!r}])"
    rule = "forkmeter.load_rules('flow', [{'resource': 'r', 'count': 0}]); forkmeter.entry('r')"
    result = run_python(f"{ON_A_MAC}{IS_ON}\n{rule}\n{child}", env={"FORKMETER_ENABLED": "1"})

    assert result.stdout == "False\nFalse\n"
    [line] = result.stderr.splitlines()
    assert line.startswith("forkmeter: switched off, because it needs Linux, and this is darwin")
    assert run_python(ON_A_MAC + IS_ON, env=OFF).stderr == ""


def test_on_linux_a_missing_core_is_an_error():
    result = run_python("import sys; sys.modules['forkmeter._native'] = None; import forkmeter", check=False)

    assert (result.returncode, "forkmeter._native" in result.stderr.splitlines()[-1]) == (1, True)
