"""Gangs, topology, task groups, queues, budgets, claims, volumes, failing writes and node churn, together."""

import pytest

from tests.support.fleet_history import FleetHistory, SharingFleetHistory
from tests.support.mixed_history import MixedHistory


def play_and_check(history):
    for _ in range(4):
        for _ in range(30):
            history.play()
            history.check_equals_rebuilt()
        history.check_nobody_is_evicted_in_vain()
        history.check_nothing_would_move_if_tried()
    assert history.bindings > 5


# These seeds have each found a fault. An odd seed has queues.
@pytest.mark.parametrize("seed", [18, 44, 92, 103, 119, 564, 606, 656, 677, 950])
def test_every_feature_together(seed):
    play_and_check(MixedHistory(seed))


@pytest.mark.parametrize("seed", [0, 1, 5, 9])
def test_every_feature_together_under_the_gpu_preset(seed):
    play_and_check(FleetHistory(seed))


@pytest.mark.parametrize("seed", [0, 1])
def test_the_same_with_shared_partitioned_and_tainted_devices(seed):
    play_and_check(SharingFleetHistory(seed))
