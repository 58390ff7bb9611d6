"""Volumes and devices over random histories, in which writes fail and the watch lags behind them."""

import pytest

from berth.model.features import Features
from tests.support import objects as o
from tests.support.claim_history import ClaimHistory, SharingHistory
from tests.support.core import Core
from tests.support.generate_claims import ClaimGenerator, SharingGenerator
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


@pytest.mark.parametrize("seed", range(8))
def test_no_capacity_or_counter_is_overdrawn_and_no_pod_binds_before_its_devices_are_ready(seed):
    minor, profile = 34 + seed % 4, o.profile(DynamicResources={"bindingTimeout": "2s"})
    config = {"seed": seed, "features": Features.of(minor), "profiles": [profile]}
    history = SharingHistory(SharingGenerator(seed, minor), lambda: Core(**config))
    for _ in range(4):
        for _ in range(150):
            history.play()
        history.settle()
        check_invariants(history.core)
        assert not history.core.overlooked()
        rebuilt = Core(*history.truth.values(), **config)
        for pod in history.of("Pod"):
            assert history.core.feasible(pod) == rebuilt.feasible(pod)
    assert history.bindings > 5
