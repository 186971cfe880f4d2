"""The import hook, in fresh interpreters, on a made-up library whose metering is noted in `metered`."""

import textwrap

import pytest

from tests.support.processes import run_python

FILES = {
    "library/__init__.py": "from library import core",
    "library/core.py": "loader_seen = __loader__\ndef work(): return 'plain'",
    "library/data.txt": "some data",
    "other.py": "",
    "broken.py": "raise KeyError('its own fault')",
    "ours/library.py": """
        import builtins
        import library.core
        def meter(module):
            assert library.core is module
            builtins.metered.append(module.__name__)
            module.work = lambda: 'metered'
    """,
    "ours/noting.py": "def meter(module): metered.append(module.__name__)",
    "ours/failing.py": "def meter(module): raise ValueError('our fault')",
    "ours/adapter.py": "import other\nis_whole = True",
    "ours/over_adapter.py": "from forkmeter._auto.adapter import is_whole\ndef meter(module): metered.append(is_whole)",
}


@pytest.fixture
def python(tmp_path):
    for path, text in FILES.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(textwrap.dedent(text))
    setup = f"""
        import builtins, importlib, importlib.util, sys
        import forkmeter._auto
        from forkmeter._auto import hook
        builtins.metered = []
        sys.path.append({str(tmp_path)!r})
        forkmeter._auto.__path__.append({str(tmp_path / "ours")!r})
        def install(**more): hook.install({{"library.core": "library", **more}})
    """

    def python(code, first="", warns=False, **options):
        result = run_python("\n".join(map(textwrap.dedent, (first, setup, code))), **options)
        assert bool(result.stderr) == warns, result.stderr
        return result.stderr if warns else result.stdout.strip()

    return python


@pytest.mark.parametrize(
    "steps",
    [
        "install(); import library",
        "import library; install()",
        "install(); install(); import library; install(); import library.core",
        "install(); library = importlib.import_module('library')",
    ],
)
def test_a_library_is_metered_once_whichever_comes_first(python, steps):
    assert python(f"{steps}; print(library.core.work(), metered)") == "metered ['library.core']"


def test_no_library_is_imported_on_the_apps_behalf():
    code = """
        import sys, forkmeter.auto
        from forkmeter._auto.libraries import LIBRARIES
        print([name for name in (*LIBRARIES, "ssl") if name in sys.modules])
    """
    assert run_python(code).stdout == "[]\n"


def test_a_library_that_runs_again_is_metered_again(python):
    code = """
        install()
        import library
        print(importlib.reload(library.core).work())
        del sys.modules["library.core"]
        print(importlib.import_module("library.core").work(), len(metered))
    """
    assert python(code) == "metered\nmetered 3"


def test_a_library_sees_its_own_loader(python):
    code = """
        install(library="noting")
        import importlib.resources, inspect, pkgutil
        from importlib.machinery import SourceFileLoader
        loader = importlib.util.find_spec("library").loader
        print(isinstance(loader, SourceFileLoader), loader.is_package("library"), metered)
        print(pkgutil.get_data("library", "data.txt"), importlib.resources.files("library").name)
        from library import core
        print({type(each).__name__ for each in (core.loader_seen, core.__loader__, core.__spec__.loader)})
    """
    assert python(code).splitlines() == ["True True []", "b'some data' library", "{'SourceFileLoader'}"]


def test_a_library_that_is_missing_or_broken_fails_as_without_the_hook(python):
    code = """
        install(missing="noting", broken="noting")
        for name in ("missing", "broken"):
            try:
                __import__(name)
            except Exception as error:
                print(repr(error), name in sys.modules)
        import library
        print(metered)
    """
    assert python(code).splitlines() == [
        """ModuleNotFoundError("No module named 'missing'") False""",
        "KeyError('its own fault') False",
        "['library.core']",
    ]


def test_a_failure_to_meter_is_told_once_and_spares_the_import(python):
    said = python("install(other='failing'); import other; importlib.reload(other)", warns=True)

    assert (said.count("forkmeter: cannot meter other\n"), said.count("ValueError: our fault")) == (1, 1)


def test_a_library_that_our_adapter_imports_waits_until_the_adapter_is_whole(python):
    assert python("install(other='over_adapter'); import forkmeter._auto.adapter; print(metered)") == "[True]"


def test_a_library_in_a_zip_file_is_metered(python, tmp_path):
    code = f"""
        import zipfile
        with zipfile.ZipFile("{tmp_path}/app.zip", "w") as archive:
            archive.writestr("zipped.py", "")
        sys.path.append("{tmp_path}/app.zip")
        install(zipped="noting")
        import zipped
        print(metered)
    """
    assert python(code) == "['zipped']"


def test_a_lazy_library_is_metered_when_it_runs(python):
    code = """
        install(other="noting")
        spec = importlib.util.find_spec("other")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules["other"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        print(metered)
        module.__doc__
        print(metered)
    """
    assert python(code) == "[]\n['other']"


THEIRS = "wrapt.register_post_import_hook(lambda module: print('theirs'), 'library.core')"


@pytest.mark.parametrize("steps", [f"install(); {THEIRS}", f"{THEIRS}; install()"], ids=["later", "earlier"])
def test_it_works_beside_the_hook_that_tracing_agents_use(python, steps):
    code = f"import wrapt; {steps}; import library; print(library.core.work(), metered)"

    assert python(code) == "theirs\nmetered ['library.core']"


def test_threads_that_import_at_once_all_get_the_metered_library(python):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        install(other="noting")
        def use(name): return getattr(importlib.import_module(name), "core", None)
        with ThreadPoolExecutor(8) as pool:
            print({core.work() for core in pool.map(use, ["library", "other"] * 4) if core}, sorted(metered))
    """
    assert python(code) == "{'metered'} ['library.core', 'other']"


PATCH = "from gevent import monkey; monkey.patch_all()"


@pytest.mark.parametrize(("first", "later"), [(PATCH, ""), ("", PATCH)], ids=["before", "after"])
def test_gevent_may_patch_before_or_after_and_has_no_complaint(python, first, later):
    code = f"""
        install(other="noting")
        import other
        {later}
        import gevent
        print(gevent.spawn(lambda: __import__("library").core.work()).get(), metered)
    """
    assert python(code, first) == "metered ['other', 'library.core']"


def test_switched_off_it_installs_nothing():
    code = "import sys; before = list(sys.meta_path); import forkmeter.auto; print(sys.meta_path == before)"

    assert [run_python(code, env={"FORKMETER_ENABLED": on}).stdout for on in "01"] == ["True\n", "False\n"]
