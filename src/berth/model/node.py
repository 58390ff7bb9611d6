"""A node as the scheduler keeps it. Two are equal when no decision could tell them apart."""

import sys
from typing import Self

from msgspec import Struct

from berth.model import api
from berth.model.resources import amounts_of

HOSTNAME = "kubernetes.io/hostname"
ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"


class Node(Struct, frozen=True, gc=False):
    name: str
    labels: dict[str, str]
    taints: tuple[api.Taint, ...]
    cordoned: bool
    allocatable: dict[str, int]
    #: Size in bytes, by each of an image's names.
    images: dict[str, int]
    declared_features: frozenset[str] = frozenset()

    @classmethod
    def of(cls, node: api.Node) -> Self:
        return cls(
            name=node.metadata.name,
            labels=node.metadata.labels,
            taints=node.spec.taints,
            cordoned=node.spec.unschedulable,
            allocatable=amounts_of(node.status.allocatable),
            images={
                sys.intern(name): image.size_bytes for image in node.status.images for name in image.names
            },
            declared_features=frozenset(map(sys.intern, node.status.declared_features)),
        )
