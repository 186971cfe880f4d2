"""Seeds for property tests."""

import pytest


def seeds(count):
    """All but the first are marked long."""
    return [pytest.param(seed, marks=[pytest.mark.long] if seed else []) for seed in range(count)]
