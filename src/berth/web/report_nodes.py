"""A run's nodes at its busiest moment, grouped by size. A node with GPUs is shaded by those alone."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from berth.model.resources import CPU, MEMORY, PODS, roughly
from berth.model.words import counted
from berth.simulate.figures import number
from berth.simulate.scorecard import is_accelerator
from berth.simulate.tally import GPUS, Offer, Tally

_MAX_POOLS = 10
#: The last is for a node that is full.
_SHADES = 5


@dataclass(frozen=True, slots=True)
class Cell:
    title: str
    #: 0 for a node that is empty.
    shade: int
    cordoned: bool


@dataclass(frozen=True)
class Pool:
    title: str
    cells: list[Cell]


def pools(tally: Tally) -> list[Pool]:
    by_size: dict[tuple[bool, str], list[Cell]] = defaultdict(list)
    for name, offer, requested in tally.nodes_at_busiest():
        amounts = offer.amounts
        names = [*sorted(each for each in amounts if each != GPUS and is_accelerator(each)), CPU, MEMORY]
        size = ", ".join(f"{roughly(each, amounts[each])} {each}" for each in names if each in amounts)
        by_size[GPUS not in amounts, size or "no size"].append(_cell(name, offer, requested))
    ordered = sorted(by_size, key=lambda key: (key[0], -len(by_size[key]), key))
    found = [(size, by_size[plain, size]) for plain, size in ordered]
    if len(found) > _MAX_POOLS:
        found[_MAX_POOLS - 1 :] = [
            ("other sizes", [e for _, cells in found[_MAX_POOLS - 1 :] for e in cells])
        ]
    return [Pool(f"{counted(len(cells), 'node')} of {size}", cells) for size, cells in found]


def _cell(name: str, offer: Offer, requested: Mapping[str, float]) -> Cell:
    title, offered = name + " (cordoned)" * offer.cordoned, offer.amounts
    parts = {each: amount / offered[each] for each, amount in requested.items() if each in offered}
    if GPUS in offered:
        part, fullness = parts.get(GPUS, 0), f"{number(requested.get(GPUS, 0))} of {offered[GPUS]:g} GPUs"
    elif parts:
        fullest = max(parts, key=parts.__getitem__)
        part, fullness = parts[fullest], f"{parts[fullest]:.0%} of {fullest}"
    else:
        return Cell(title, 0, offer.cordoned)
    shade = _SHADES if round(part, 6) >= 1 else math.ceil(part * (_SHADES - 1))
    return Cell(
        f"{title}: {fullness}, {counted(round(requested.get(PODS, 0)), 'pod')}", shade, offer.cordoned
    )
