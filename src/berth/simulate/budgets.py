"""The disruption controller's part: how many disruptions each budget allows."""

import math
import re

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError
from berth.model.selectors import PodQuery, Selector
from berth.simulate.objects import PodDisruptionBudget
from berth.simulate.validation import check_selector
from berth.state.cluster import Cluster


def with_status(budget: PodDisruptionBudget, cluster: Cluster, down: int = 0) -> api.PodDisruptionBudget:
    """A status in the input is kept. Otherwise pods on nodes are healthy, and `down` more are missed."""
    spec, status = budget.spec, budget.status
    check_selector(spec.selector, "spec.selector")
    if status is None:
        covered = PodQuery.within(
            budget.metadata.namespace, Selector.of(spec.selector), skips_terminating=True
        )
        healthy = int(cluster.census.matching(covered).counts.sum())
        if spec.max_unavailable is not None:
            allowed = min(healthy, _scaled(spec.max_unavailable, healthy + down, "maxUnavailable") - down)
        else:
            allowed = healthy - _scaled(spec.min_available or 0, healthy + down, "minAvailable")
        status = api.BudgetStatus(max(allowed, 0))
    return api.PodDisruptionBudget(budget.metadata, api.SelectorSpec(spec.selector), status)


def after_disruption(budget: api.PodDisruptionBudget) -> api.PodDisruptionBudget:
    allowed = max(budget.status.disruptions_allowed - 1, 0)
    return replace(budget, status=replace(budget.status, disruptions_allowed=allowed))


def after_recovery(budget: api.PodDisruptionBudget) -> api.PodDisruptionBudget:
    """A pod whose disruption it allowed runs again."""
    allowed = budget.status.disruptions_allowed + 1
    return replace(budget, status=replace(budget.status, disruptions_allowed=allowed))


def _scaled(amount: int | str, total: int, field: str) -> int:
    if isinstance(amount, int):
        return amount
    if not re.fullmatch(r"[0-9]{1,3}%", amount):
        raise InputError(f"spec.{field}: {amount!r} is not a number or a percentage")
    return math.ceil(int(amount[:-1]) * total / 100)
