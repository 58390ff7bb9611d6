"""Numbers a gang's members by rank, and cuts them into slices."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from berth.model.gangs import Membership, Rank, Subgroup
from berth.model.pod import Pod
from berth.model.resources import is_extended

Path = tuple[Subgroup, ...]


def numbered(pods: Sequence[Pod], memberships: Mapping[str, Membership]) -> dict[str, int]:
    """By UID, for those that have a rank. Leaders' roles come first, and an absent member leaves a gap."""
    roles: dict[tuple[bool, str], dict[str, Rank]] = {}
    for pod in pods:
        if (said := memberships.get(pod.uid)) and said.rank:
            roles.setdefault((not said.leads, said.rank.role), {})[pod.uid] = said.rank
    numbers, first = dict[str, int](), 0
    for _, ranks in sorted(roles.items()):
        width = max(rank.index for rank in ranks.values()) + 1
        numbers |= {uid: first + rank.replica * width + rank.index for uid, rank in ranks.items()}
        first += (max(rank.replica for rank in ranks.values()) + 1) * width
    return numbers


def subgroups_of(
    pods: Sequence[Pod],
    memberships: Mapping[str, Membership],
    by_default: Path,
    domain_of: Callable[[Pod, str], str | None],
) -> dict[str, Path]:
    """By UID, with each slice made an instance. `domain_of` is None for a member that is not placed."""
    # A launcher or a head that has no GPUs is in none of its workers' slices.
    sliced = set(filter(_has_accelerators, pods) if by_default else ()) or set(pods)
    by_path: dict[Path, list[Pod]] = {}
    for pod in pods:
        said = memberships.get(pod.uid)
        if path := (said and said.subgroups) or (by_default if pod in sliced else ()):
            by_path.setdefault(path, []).append(pod)
    found: dict[str, Path] = {}
    for path, members in by_path.items():
        if (outermost := next((each for each in path if each.slice_size), None)) is None:
            found |= {pod.uid: path for pod in members}
            continue
        if len(numbers := numbered(members, memberships)) < len(members):
            numbers = _filling_gaps(members, outermost, domain_of)
        cuts = [_cut(each, numbers) for each in path]
        found |= {uid: tuple([cut[uid] for cut in cuts]) for uid in numbers}
    return found


def _has_accelerators(pod: Pod) -> bool:
    return bool(pod.shape.claims.devices) or any(is_extended(name) for name, _ in pod.shape.requests.amounts)


def _cut(subgroup: Subgroup, numbers: Mapping[str, int]) -> dict[str, Subgroup]:
    if not (size := subgroup.slice_size):
        return dict.fromkeys(numbers, subgroup)
    sizes = Counter(number // size for number in numbers.values())
    instances = {index: replace(subgroup, instance=str(index), minimum=n) for index, n in sizes.items()}
    return {uid: instances[number // size] for uid, number in numbers.items()}


def _filling_gaps(
    members: Sequence[Pod], subgroup: Subgroup, domain_of: Callable[[Pod, str], str | None]
) -> dict[str, int]:
    """Without ranks, the placed members of each domain make slices, which the others then fill up."""
    by_domain: dict[str | None, list[Pod]] = {}
    for pod in members:
        by_domain.setdefault(domain_of(pod, subgroup.required_topology), []).append(pod)
    waiting, numbers, first = by_domain.pop(None, []), dict[str, int](), 0
    for placed in by_domain.values():
        numbers |= {pod.uid: number for number, pod in enumerate(placed, first)}
        first += len(placed) + -len(placed) % subgroup.slice_size
    taken = set(numbers.values())
    free = (number for number in count() if number not in taken)
    return numbers | {pod.uid: next(free) for pod in waiting}
