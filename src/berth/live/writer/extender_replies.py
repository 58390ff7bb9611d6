"""What extenders answer. Go reads field names in any case, so extenders write them in several."""

from typing import TypeVar

import msgspec

T = TypeVar("T")

# The keys of these maps are nodes' names.
_BY_NODE = ("failednodes", "failedandunresolvablenodes", "nodenametometavictims")


class _Reply(msgspec.Struct, rename=lambda name: name.replace("_", ""), frozen=True):
    pass


class _Name(_Reply, frozen=True):
    name: str = ""


class _Node(_Reply, frozen=True):
    metadata: _Name = _Name()


class _Nodes(_Reply, frozen=True):
    items: tuple[_Node, ...] = ()


class Filtered(_Reply, frozen=True):
    nodes: _Nodes = _Nodes()
    node_names: tuple[str, ...] | None = None
    failed_nodes: dict[str, str] = {}
    failed_and_unresolvable_nodes: dict[str, str] = {}
    error: str = ""

    def admitted(self, by_name: bool) -> set[str]:
        if by_name and self.node_names is not None:
            return set(self.node_names)
        return {each.metadata.name for each in self.nodes.items}

    def reasons(self) -> dict[str, str]:
        return self.failed_nodes | self.failed_and_unresolvable_nodes


class _Score(_Reply, frozen=True):
    host: str = ""
    score: int = 0


class Scores(_Reply, frozen=True):
    #: The reply is a bare list.
    root: tuple[_Score, ...] = ()


class _Victim(_Reply, frozen=True):
    uid: str = ""


class _Victims(_Reply, frozen=True):
    pods: tuple[_Victim, ...] = ()


class Preemption(_Reply, frozen=True):
    node_name_to_meta_victims: dict[str, _Victims] = {}

    def uids(self) -> dict[str, list[str]]:
        return {node: [pod.uid for pod in each.pods] for node, each in self.node_name_to_meta_victims.items()}


class Bound(_Reply, frozen=True):
    error: str = ""


def decode(text: bytes | bytearray, into: type[T]) -> T:
    data = msgspec.json.decode(text)
    return msgspec.convert(_folded({"root": data} if into is Scores else data or {}), into)


def _folded(data: object, keeps_keys: bool = False) -> object:
    """With field names in lower case, and without nulls or the parts of nodes that are not read."""
    if isinstance(data, list):
        return [_folded(each) for each in data]
    if not isinstance(data, dict):
        return data
    return {
        key if keeps_keys else key.lower(): _folded(value, not keeps_keys and key.lower() in _BY_NODE)
        for key, value in data.items()
        if value is not None and (keeps_keys or key not in ("spec", "status", "managedFields"))
    }
