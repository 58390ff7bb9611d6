"""Gangs, topology, task groups, queues, budgets, claims, volumes, failing writes and node churn, together."""

import pytest

from tests.support.mixed_history import MixedHistory


# The further seeds have each found a fault.
@pytest.mark.parametrize("seed", [*range(16), 18, 44, 92, 103, 119, 606, 950])
def test_every_feature_together(seed):
    history = MixedHistory(seed)
    for _ in range(4):
        for _ in range(30):
            history.play()
            history.check_equals_rebuilt()
        history.check_nobody_is_evicted_in_vain()
        history.check_nothing_would_move_if_tried()
    assert history.bindings > 5
