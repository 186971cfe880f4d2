import pytest

from tests.soak import run
from tests.soak.year.driver import MAX_SERIES, year
from tests.soak.year.verdict import coverage


@pytest.mark.long
def test_a_short_soak_has_exact_totals(live_app, servers):
    """Memory is still warming up this early, so only `make soak` judges that."""
    soak = run.Soak(live_app, servers)
    findings = list(run.totals(soak, soak.run(4)))

    assert [name for name, value, least, most in findings if not least <= value <= most] == []
    assert {"/recycled/orders calls", "/killed/orders calls"} <= {name for name, *_ in findings}


@pytest.mark.long
def test_two_weeks_of_deploys_keep_totals_and_limits_exact():
    with year(40, seed=1, max_series=MAX_SERIES) as simulated:
        simulated.run()

    assert [text for is_sound, text in coverage(simulated) if not is_sound] == []
