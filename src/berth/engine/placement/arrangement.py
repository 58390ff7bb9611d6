"""Places a gang by its topology: each sub-group like a gang within it, and then the members by rank."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec.structs import replace

from berth.engine.placement.levels import column_of
from berth.engine.placement.search import Search
from berth.engine.placement.topology import Domain, domains, with_spans, workers
from berth.engine.unit import Unit
from berth.model.gangs import GangSpec, Subgroup
from berth.model.pod import Pod
from berth.state.assignments import Assignment

_THE_REST = Subgroup("")


def arrange(search: Search, options: list[Domain], wishes: Mapping[str, int]) -> list[Assignment] | None:
    """Places as many members as are needed, in the first domain that takes them, or none."""
    unit = search.unit
    for domain in with_spans(search, options, unit.standing, search.need):
        if domain.most < search.need:
            continue
        parts = _parts(search, domain)
        if parts and (found := _in_parts(search, parts, domain, wishes)):
            return found
        # Parts are placed greedily, so a domain that has no alternative gets the full search too.
        search.domain = domain.rule
        if not (parts and domain.preferred and unit.subgroups) and (found := search.find(wishes)):
            return found
    return None


def _parts(search: Search, domain: Domain) -> list[Unit]:
    unit = search.unit
    if search.need < len(unit.pods):
        return []
    paths = unit.subgroups
    if not paths and unit.spec.preferred_topology and not domain.is_finest and len(search.kinds) > 1:
        # A launcher that cannot join the workers is no reason to scatter them.
        close, shapes = Subgroup("workers", preferred_topology=unit.spec.preferred_topology), workers(search)
        if len(shapes) < len(unit.pods):
            standing = [pod for pod in unit.standing if pod.shape.requests == shapes[0].shape.requests]
            paths = {pod.uid: (close,) for pod in (*shapes, *standing)}
    if not paths:
        return []
    members: dict[Subgroup, tuple[list[Pod], list[Pod]]] = {}
    for side, pods in enumerate((unit.pods, unit.standing)):
        for pod in pods:
            members.setdefault(paths.get(pod.uid, (_THE_REST,))[0], ([], []))[side].append(pod)
    parts = [_part(unit, subgroup, paths, *pods) for subgroup, pods in members.items() if pods[0]]
    return sorted(parts, key=lambda each: (not each.spec.required_topology, -len(each.pods)))


def _part(
    unit: Unit,
    subgroup: Subgroup,
    paths: Mapping[str, tuple[Subgroup, ...]],
    pods: list[Pod],
    standing: list[Pod],
) -> Unit:
    spec = replace(
        unit.spec,
        required_topology=subgroup.required_topology,
        preferred_topology=subgroup.preferred_topology,
    )
    inner = {pod.uid: path for pod in (*pods, *standing) if (path := paths.get(pod.uid, ())[1:])}
    return Unit(pods, pods, len(pods), gang=unit.gang, spec=spec, standing=standing, subgroups=inner)


def _in_parts(
    search: Search, parts: list[Unit], domain: Domain, wishes: Mapping[str, int]
) -> list[Assignment] | None:
    found, within = list[Assignment](), domain.mask(len(search.cluster.nodes))
    with search.cluster.trial() as trial:
        for part in parts:
            inner = Search(search.evaluator, part, part.pods)
            if not (placed := arrange(inner, domains(inner, part.spec, part.standing, within), wishes)):
                search.most_placed = max(search.most_placed, len(found))
                return None
            found += placed
        trial.keep()
    return found


def in_rank_order(search: Search, placed: list[Assignment]) -> list[Assignment]:
    """The same pods on the same nodes, with alike ones exchanged so that neighbouring ranks sit together."""
    unit, cluster = search.unit, search.cluster
    if not (ranked := [each for each in placed if each.pod.uid in unit.ranks]):
        return placed
    ranked.sort(key=lambda each: unit.ranks[each.pod.uid])
    alike: dict[Hashable, list[Assignment]] = {}
    for each in ranked:
        plan, path = search.evaluator.planner.plan(each.pod.shape), unit.subgroups.get(each.pod.uid, ())
        named = tuple([subgroup for subgroup in path if not subgroup.slice_size])
        alike.setdefault((plan.takes, plan.node_filters, named), []).append(each)
    rows = {each.pod: each.host.row for each in placed}
    for group in alike.values():
        rows |= zip([each.pod for each in group], _ordered(search, group, ranked[0].host.row), strict=True)
    if all(rows[each.pod] == each.host.row for each in placed):
        return placed
    search.domain = None
    with cluster.trial() as trial:
        for each in reversed(placed):
            cluster.unassign(each)
        again = list(filter(None, (search.assign_at(pod, row) for pod, row in rows.items())))
        if len(again) < len(placed):
            return placed
        trial.keep()
    return again


def _ordered(search: Search, group: Sequence[Assignment], first: int) -> list[int]:
    """Their rows, domain by domain, beginning with the domains of the row `first`."""
    unit, rows = search.unit, [each.host.row for each in group]
    asked: tuple[GangSpec | Subgroup, ...] = (unit.spec, *unit.subgroups.get(group[0].pod.uid, ()))
    levels = [
        level for each in asked for level in (each.required_topology, *each.preferred_topology) if level
    ]
    columns = [column_of(search.cluster, unit.spec.network, level).codes for level in levels]
    # The wider a level, the fewer of its domains they are in.
    columns.sort(key=lambda codes: len(set(codes[rows].tolist())))
    return sorted(
        rows,
        key=lambda row: ([(codes[row] != codes[first], codes[row]) for codes in columns], row != first, row),
    )
