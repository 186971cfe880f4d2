"""The models in shm/native/core/*/models, and their variants.

A model has one step on a line, and its `exists` is what must never happen. Comments above a step say more:

    // needs release           the model must fail with any less. Also `acquire` and `seq_cst`
    // function: some(code     the C that the step stands for, in the order in which the function has it
"""

import re
from dataclasses import dataclass
from pathlib import Path

NATIVE = Path(__file__).parents[2] / "shm/native"
ORDER = re.compile(r"memory_order_(\w+)")


@dataclass(frozen=True)
class Step:
    line: int
    text: str
    thread: int
    needs: str | None
    citations: list[tuple[str, str]]

    @property
    def order(self):
        if found := ORDER.search(self.text):
            return found[1]
        return "seq_cst" if re.search(r"\b(LDAR|CASAL)\b", self.text) else "relaxed"

    def skipped(self):
        register = re.match(r" *int (\w+) =", self.text)
        return f"int {register[1] if register else 'skipped'} = 0;"

    def weakened(self):
        if self.needs != "seq_cst":
            return ORDER.sub("memory_order_relaxed", self.text).replace("LDAR", "LDR")
        order = "acquire" if "_load" in self.text else "release" if "_store" in self.text else "acq_rel"
        # A swap that fails only loads.
        return self.text.replace("seq_cst", order, 1).replace("seq_cst", "acquire")


class Model:
    def __init__(self, path):
        self.name = f"{path.parents[1].name}/{path.stem}"
        self.lines = path.read_text().splitlines()
        self.is_c = self.lines[0].startswith("C ")
        self.steps = list(self._steps())

    def _steps(self):
        thread, needs, citations = -1, None, []
        for number, line in enumerate(self.lines):
            if re.match(r"P\d", line):
                thread += 1
            elif mark := re.fullmatch(r" *// needs (acquire|release|seq_cst)", line):
                needs = mark[1]
            elif citation := re.fullmatch(r" *// (\w+): (.+)", line):
                citations.append((citation[1], citation[2]))
            elif thread >= 0 and line.endswith(";"):
                yield Step(number, line, thread, needs, citations)
                needs, citations = None, []

    def text(self, changes):
        lines = (changes.get(number, line) for number, line in enumerate(self.lines))
        return "".join(f"{line}\n" for line in lines if not line.lstrip().startswith("//"))

    def sound_variants(self):
        """The model, and the model with one thread stopped for good before one of its accesses."""
        yield "as it is", self.text({})
        for stop in self.steps if self.is_c else []:
            if re.search(r"atomic_|\*", stop.text):
                later = (step for step in self.steps if step.thread == stop.thread and step.line >= stop.line)
                rest = {step.line: step.skipped() for step in later}
                yield f"stopped before line {stop.line + 1}", self.text(rest)

    def weakened_variants(self):
        for step in self.steps:
            if step.needs:
                yield f"line {step.line + 1} without {step.needs}", self.text({step.line: step.weakened()})


def models():
    return [Model(path) for path in sorted(NATIVE.glob("core/*/models/*.litmus"))]
