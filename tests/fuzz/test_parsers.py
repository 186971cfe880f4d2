import random

import pytest

from tests.fuzz.source import Source
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("parser", TARGETS)
def test_a_parser_keeps_its_word_on_inputs_that_are_nearly_right(parser):
    rng = random.Random(parser)

    assert {TARGETS[parser](Source(rng.randbytes(200))) for _ in range(300)} == {True, False}
