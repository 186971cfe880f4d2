import pytest

from tests.soak import run


@pytest.mark.long
def test_a_short_soak_has_exact_totals(live_app, servers):
    """Memory is still warming up this early, so only `make soak` judges that."""
    soak = run.Soak(live_app, servers)
    findings = list(run.totals(soak, soak.run(4)))

    assert [name for name, value, least, most in findings if not least <= value <= most] == []
    assert {"/recycled/orders calls", "/killed/orders calls"} <= {name for name, *_ in findings}
