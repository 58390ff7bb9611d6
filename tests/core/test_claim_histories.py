"""Volumes and devices over random histories, in which writes fail and the watch lags behind them."""

import pytest

from tests.support.claim_history import ClaimHistory
from tests.support.core import Core
from tests.support.generate_claims import ClaimGenerator
from tests.support.invariants import check_invariants


@pytest.mark.parametrize("seed", range(30))
def test_nothing_is_given_twice_and_live_state_equals_rebuilt_state(seed):
    history = ClaimHistory(ClaimGenerator(seed), Core(seed=seed))
    core = history.core
    for _ in range(6):
        for _ in range(150):
            history.play()
        history.settle()
        check_invariants(core)
        assert not core.overlooked()
        rebuilt = Core(*history.truth.values())
        assert core.cluster.devices.taken == rebuilt.cluster.devices.taken
        for pod in history.of("Pod"):
            assert core.feasible(pod) == rebuilt.feasible(pod)
    assert history.bindings > 10
