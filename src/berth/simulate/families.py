"""Names some pods in few words."""

import re
from collections.abc import Iterable

from berth.simulate.simulation import Outcome
from berth.simulate.workloads import jobset, kubeflow, leaderworkerset, spark

# Those on preemption, which are long and seldom the point.
_REMARKS = re.compile(
    r"\. (no new claims to deallocate|still not schedulable|preemption: ).*?(?= Queue root|$)"
)
#: The labels of operators whose pods have several controllers.
_JOB_NAMES = (jobset.NAME, kubeflow.NAME, leaderworkerset.NAME, spark.NAME)


def families(outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    """Pods go together by gang, by job, by controller, or by names that differ only in a final number."""
    found: dict[str, list[Outcome]] = {}
    for each in outcomes:
        metadata = each.pod.metadata
        if each.gang:
            found.setdefault(f"gang {each.gang}", []).append(each)
            continue
        if job := next(filter(None, map(metadata.labels.get, _JOB_NAMES)), ""):
            stem = f"{job}-"
        elif owner := metadata.controller:
            stem = owner.name.removesuffix(f"-{metadata.labels.get('pod-template-hash')}") + "-"
        else:
            stem = metadata.name.rstrip("0123456789")
        found.setdefault(f"{metadata.namespace}/{stem}*", []).append(each)
    return {name if len(pods) > 1 else pods[0].pod.metadata.key: pods for name, pods in found.items()}


def by_reason(outcomes: Iterable[Outcome]) -> list[tuple[str, int, str]]:
    """The name and size of each family, for each reason that its pods have."""
    alike: dict[str, list[Outcome]] = {}
    for each in outcomes:
        alike.setdefault(_REMARKS.sub(".", each.reason or ""), []).append(each)
    return [(name, len(pods), why) for why, some in alike.items() for name, pods in families(some).items()]
