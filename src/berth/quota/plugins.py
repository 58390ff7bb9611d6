"""What quota must know, and only the plugins above it can say."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.steps import Step


class Plugins:
    """By itself, it answers for a cluster that has none."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def claim_costs(self, pod: Pod, steps: Sequence[Step]) -> Mapping[str, Mapping[str, Fraction]]:
        """In devices, by claim and class: as allocated, or else the least that an allocation could cost."""
        return {}

    def capacity(self, resource: str) -> Floats:
        """Of each node, from its allocatable or its devices."""
        return self.cluster.nodes.resource(resource).capacity

    def admitting(self, pod: Pod) -> Mask:
        """The nodes that the pod could use if they were empty."""
        return np.copy(self.cluster.nodes.present)
