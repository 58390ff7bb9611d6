"""Which schedulers a cluster has, as far as its pods show."""

from collections import Counter

from berth.config.settings import Settings, load_settings
from berth.model import api
from berth.model.shape import DEFAULT_SCHEDULER
from berth.simulate.manifests import Manifests


def schedulers_at_work(manifests: Manifests) -> list[str]:
    """Those that have bound a pod or said why one waits, the busiest first."""
    names = Counter(
        pod.spec.scheduler_name or DEFAULT_SCHEDULER
        for pod in manifests.of(api.Pod)
        # The API server sets that reason by itself.
        if (said := pod.status.condition("PodScheduled")) and said.reason != "SchedulingGated"
    )
    return [name for name, _ in names.most_common()]


def default_settings_for(manifests: Manifests) -> Settings:
    """Each scheduler at work is taken to have the default profile."""
    names = schedulers_at_work(manifests)
    if not (manifests.is_live and names):
        names.append(DEFAULT_SCHEDULER)
    return load_settings(None, names)
