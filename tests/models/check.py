"""Check the models with herd7: each must hold, also with a stopped thread, and fail with a weakened ordering."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.models.litmus import models

UNPACKED = Path(__file__).parents[2] / ".tools/herd/usr"


def herd7():
    if not (UNPACKED / "bin/herd7").exists():
        return [shutil.which("herd7") or sys.exit("herd7 is not installed; tests/models/install fetches it")]
    # Debian unstable's build needs the C library that was unpacked with it.
    loader = next(UNPACKED.glob("lib/*/ld-linux*"))
    libraries, definitions = loader.parent, UNPACKED / "share/herdtools7/herd"
    return [loader, "--library-path", libraries, UNPACKED / "bin/herd7", "-set-libdir", definitions]


def verdicts(texts, memory_model):
    """Whether each holds: what it forbids never happens, and it has no data race."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.litmus") for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text.replace("\n", f"-{path.stem}\n", 1))  # herd7 wants distinct names
        # -optace skips early what both memory models forbid anyway: incoherent accesses to one word.
        command = [*herd7(), "-optace", "true", "-model", memory_model, *paths]
        answer = subprocess.run(command, capture_output=True, text=True)
    # A model with no execution at all would hold too.
    reports = re.findall(r"(?ms)^Test .*?^States [1-9].*?^Observation \S+ \w+", answer.stdout)
    if answer.returncode or answer.stderr or len(reports) != len(texts):
        sys.exit(f"herd7 judged {len(reports)} of {len(texts)} variants of\n{texts[0]}\n{answer.stderr}")
    return [report.endswith("Never") and "*undef*" not in report for report in reports]


def faults_of(model):
    sound, weakened = dict(model.sound_variants()), dict(model.weakened_variants())
    variants = sound | weakened
    held = verdicts(list(variants.values()), "rc11.cat" if model.is_c else "aarch64.cat")
    faults = [
        f"{'holds' if holds else 'fails'}: {name}"
        for name, holds in zip(variants, held, strict=True)
        if holds != (name in sound)
    ]
    if not weakened:
        faults.append("marks no ordering, so nothing shows that it can fail")
    summary = (
        f"holds, also at {len(sound) - 1} stops, and fails with each of {len(weakened)} orderings weakened"
    )
    print(f"{model.name:20}", "; ".join(faults) or summary, flush=True)
    return faults


if __name__ == "__main__":
    chosen = [model for model in models() if not sys.argv[1:] or model.name in sys.argv[1:]]
    if not chosen:
        sys.exit("there is no such model; name one as in sweep/visit")
    sys.exit(sum(bool(faults_of(model)) for model in chosen))
