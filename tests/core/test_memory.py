"""Nothing is kept for pods, labels and shapes that have gone."""

import pytest

from berth.config.preset import PRESETS
from berth.framework.policy import Policy
from berth.plugins.gpu_packing import gpu, mix
from berth.quota import history, ledger
from berth.state import census, nodes
from tests.support.churn import Churn


@pytest.mark.parametrize(
    ("queues", "standing_by", "policy"),
    [
        (False, False, Policy()),
        (True, False, Policy()),
        (True, True, Policy()),
        (True, False, PRESETS["gpu"]),
    ],
)
def test_memory_is_flat(monkeypatch, queues, standing_by, policy):
    monkeypatch.setattr(census, "_IDLE_QUERIES", 8)
    monkeypatch.setattr(ledger, "_KEPT_PLACEMENTS", 8)
    monkeypatch.setattr(nodes, "_LOG_LIMIT", 64)
    monkeypatch.setattr(history, "MAX_DORMANT", 8)
    monkeypatch.setattr(mix, "WINDOW", 8)
    monkeypatch.setattr(gpu, "_KEPT_SHARES", 8)
    churn, pods = Churn(queues, standing_by, policy), 3000
    churn.run(1000)
    before = churn.footprint()
    churn.run(pods)
    assert (churn.footprint() - before) / pods < 8
    assert standing_by or churn.bindings > pods / 2
