"""The mixed histories in queues with models, weights, a past, kept quota and straddling gangs."""

import pytest

from tests.core.test_mixed_histories import play_and_check
from tests.support.quota_history import QuotaHistory, StraddlingHistory


@pytest.mark.parametrize("seed", [3])
def test_every_feature_together_in_a_fleets_queues(seed):
    play_and_check(QuotaHistory(seed))


def test_every_feature_together_where_gangs_straddle():
    play_and_check(history := StraddlingHistory(0))
    assert history.causes["straddling"]
