"""A queue file in the making, and what did not carry over into it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from berth.dialects.queue_objects import queue_name
from berth.dialects.yunikorn.values import VCORE
from berth.model.queues import MAX_QUEUE_DEPTH, ROOT, resource_of
from berth.model.resources import CPU, shown
from berth.model.words import listed

WEIGHT = "berth.weight"


@dataclass(eq=False)
class DraftQueue:
    #: The kind and the name of the object that it stands for.
    kind: str
    name: str
    guaranteed: dict[str, int] = field(default_factory=dict)
    max: dict[str, int] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)
    children: list["DraftQueue"] = field(default_factory=list)
    #: Known once the tree has been built.
    path: str = ""

    def subtree(self) -> Iterator["DraftQueue"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def set_priority(self, priority: int) -> None:
        """Between it and its siblings, only that counts."""
        self.properties |= {"priority.policy": "fence", "priority.offset": str(priority)}


class Draft:
    def __init__(self) -> None:
        self.root = DraftQueue("", ROOT, path=ROOT)
        self.rules: list[dict[str, object]] = [{"name": "provided"}]
        self._losses: dict[tuple[str, str], list[str]] = {}

    def lose(self, kind: str, name: str, what: str) -> None:
        self._losses.setdefault((kind, what), []).append(name)

    @property
    def losses(self) -> list[str]:
        return [f"{kind} {listed(names, 10)}: {what}" for (kind, what), names in self._losses.items()]

    def plant(self, parents: Mapping[DraftQueue, DraftQueue | None]) -> None:
        """None stands for the root. A queue whose parents never lead there goes under it too."""
        for queue, parent in parents.items():
            above, depth = parent, 1
            while above and depth < MAX_QUEUE_DEPTH - 2:
                above, depth = parents[above], depth + 1
            if above:
                self.lose(queue.kind, queue.name, "its parent, since parents make a cycle or are too many")
            (parent if parent and not above else self.root).children.append(queue)
        for queue in self.root.subtree():
            taken = set[str]()
            for child in queue.children:
                name = queue_name(child.name)
                name = queue_name(f"{child.kind}-{child.name}") if name in taken else name
                taken.add(name)
                child.path = f"{queue.path}.{name}"

    def document(self) -> dict[str, object]:
        for child in self.root.children:
            self._fit(child, {})
        root = {"name": ROOT, "submitacl": "*", "queues": list(map(_written, self.root.children))}
        return {"partitions": [{"name": "default", "placementrules": self.rules, "queues": [root]}]}

    def _fit(self, queue: DraftQueue, ceiling: Mapping[str, int]) -> Counter[str]:
        """A queue file may promise no more than it allows. Returns what the queue is guaranteed."""
        queue.max = {key: min(amount, ceiling.get(key, amount)) for key, amount in queue.max.items()}
        ceiling, promised = {**ceiling, **queue.max}, Counter[str]()
        for child in queue.children:
            promised.update(self._fit(child, ceiling))
        for key, total in list(promised.items()):
            if total > ceiling.get(key, total):
                self.lose(
                    queue.kind, queue.name, f"its children's guarantees of {key}, scaled down to its max"
                )
                promised[key] = ceiling[key]
                for each in (below for child in queue.children for below in child.subtree()):
                    each.guaranteed[key] = each.guaranteed.get(key, 0) * ceiling[key] // total
        for key, amount in list(queue.guaranteed.items()):
            queue.guaranteed[key] = min(
                max(amount, promised[key]), ceiling.get(key, max(amount, promised[key]))
            )
            if queue.guaranteed[key] != amount:
                what = f"its guarantee of {key}, changed to lie between its children's and its max"
                self.lose(queue.kind, queue.name, what)
        return +Counter(queue.guaranteed) or promised


def _written(queue: DraftQueue) -> dict[str, object]:
    bounds = {"guaranteed": +Counter(queue.guaranteed), "max": queue.max}
    fields = {
        "name": queue.path.rpartition(".")[2],
        "resources": {name: _amounts(amounts) for name, amounts in bounds.items() if amounts},
        "properties": queue.properties,
        "queues": list(map(_written, queue.children)),
    }
    return {name: value for name, value in fields.items() if value}


def _amounts(amounts: Mapping[str, int]) -> dict[str, int | str]:
    written: dict[str, int | str] = {}
    for key, amount in sorted(amounts.items()):
        text = shown(resource := resource_of(key), amount)
        written[VCORE + key.removeprefix(CPU) if resource == CPU else key] = (
            int(text) if text.isdecimal() else text
        )
    return written
