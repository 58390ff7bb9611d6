"""For plugins written in Python. This module is Berth's whole Python interface; see docs/plugins.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["Nodes", "Plugin", "Pod"]


@dataclass(frozen=True, kw_only=True)
class Pod:
    """What a plugin may know of a pod. Pods that agree in all of this share the plugin's answers."""

    namespace: str
    labels: Mapping[str, str]
    priority: int
    #: Millicores for cpu, and bytes or units for the rest.
    requests: Mapping[str, int]


class Nodes(Protocol):
    """Some nodes. Each method returns an array with one entry for each."""

    def __len__(self) -> int: ...

    def names(self) -> NDArray[np.str_]: ...

    def label(self, key: str) -> NDArray[np.str_]:
        """Empty where a node lacks the label."""

    def allocatable(self, resource: str) -> NDArray[np.int64]: ...

    def free(self, resource: str) -> NDArray[np.int64]:
        """What the node's pods leave."""


class Plugin:
    """Override `filter`, `score` or both.

    Answers are kept and reused, so one for a node must depend only on that node, the pod and the arguments.
    """

    #: For the nodes that `filter` refuses, as in "3 node(s) were too slow".
    reason: str = ""

    def __init__(self, args: Mapping[str, object]) -> None:
        """`args` come from `pluginConfig`. Raise ValueError to refuse them."""
        self.args = args

    def filter(self, pod: Pod, nodes: Nodes) -> ArrayLike:
        """True for each node that may take the pod. One value stands for all."""
        return True

    def score(self, pod: Pod, nodes: Nodes) -> ArrayLike:
        """From 0 to 100 for each node; higher is better. One value stands for all."""
        return 0
