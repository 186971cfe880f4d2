"""Turns a fuzzer's bytes into inputs that are nearly right, since few random ones get past a parser's first line."""

# Digits that `int` takes or only `isdigit` does, letters whose case changes their length, and the like.
_ODD = [
    "\0",
    "\n",
    "\t",
    " ",
    "\xa0",
    "\u0663",
    "\xb2",
    "\u0130",
    "\u017f",
    "\u212a",
    "\ud800",
    "\U0001f600",
    "9" * 5000,
]
_NUMBERS = [
    0,
    1,
    2,
    3,
    -1,
    0.5,
    32,
    33,
    129,
    10**9,
    10**9 + 1,
    2**63,
    10**400,
    1e308,
    float("nan"),
    float("inf"),
]


class Source:
    """When the bytes run out it gives zeros, which choose the first of everything."""

    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, count):
        return next(self._bytes, 0) % count

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def bytes(self, most):
        return bytes(self.below(256) for _ in range(self.below(most + 1)))

    def piece(self, words):
        kind = self.below(16)
        return self.pick(words) if kind < 14 else self.pick(_ODD) if kind == 14 else chr(self.below(256))

    def text(self, words, most=10):
        return "".join(self.piece(words) for _ in range(self.below(most + 1)))

    def near(self, examples, words):
        """An example with up to two places changed."""
        text = self.pick(examples)
        for _ in range(self.below(3)):
            at = self.below(len(text) + 1)
            text = text[:at] + self.text(words, 2) + text[at + self.below(3) :]
        return text

    def value(self, words, depth=2):
        """Any that JSON can hold."""
        match self.below(7 if depth else 5):
            case 0 | 1:
                return self.pick(_NUMBERS)
            case 2 | 3:
                return self.near(words, words)
            case 4:
                return self.pick([None, True, False])
            case 5:
                return [self.value(words, depth - 1) for _ in range(self.below(3))]
        return {self.near(words, words): self.value(words, depth - 1) for _ in range(self.below(4))}
