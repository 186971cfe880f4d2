"""Fuzz our parsers with atheris, which steers by the coverage of their Python code. Run by `make fuzz`."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["forkmeter", "forkmeter_exporter", "tests"]):
    from tests.fuzz.source import Source
    from tests.fuzz.targets import TARGETS

FINDINGS = Path("build/fuzz")

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("seconds", type=int, help="for all parsers together")
parser.add_argument(
    "parser", nargs="?", choices=TARGETS, help="only this one, with all of libFuzzer's output"
)
parser.add_argument("finding", nargs="?", help="a file of an earlier run, to repeat its failure")
options = parser.parse_args()

if name := options.parser:
    FINDINGS.mkdir(parents=True, exist_ok=True)
    flags = f"-max_total_time={options.seconds} -max_len=256 -len_control=0 -timeout=10".split()
    flags += [f"-artifact_prefix={FINDINGS}/{name}-", *filter(None, [options.finding])]
    atheris.Setup([sys.argv[0], *flags], lambda data: TARGETS[name](Source(data)))
    atheris.Fuzz()  # which ends the process

failed = []
for name in TARGETS:
    command = [sys.executable, "-m", "tests.fuzz", str(max(options.seconds // len(TARGETS), 1)), name]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if result.returncode:
        failed.append(name)
        print(*result.stdout.splitlines()[-40:], sep="\n")
    else:
        print(f"{name}: {int(re.search(r'Done ([0-9]+) runs', result.stdout)[1]):,} inputs", flush=True)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
