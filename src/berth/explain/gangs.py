"""Gangs that cannot be tried yet, and gangs of which too few members fit."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.dialects import coscheduling
from berth.dialects.coscheduling import LABEL, PodGroup, PodGroupSpec
from berth.dialects.volcano import objects as volcano
from berth.engine.inspect import GangView, Rehearsal
from berth.explain.case import Cause, Suggestion
from berth.explain.edits import Create, Operation, Patch, named
from berth.model import api
from berth.model.base import ApiObject
from berth.model.documents import closest
from berth.model.gangs import SUBGROUP_REQUIRED, SUBGROUP_SIZE, TOPOLOGY_REQUIRED
from berth.model.words import counted, listed
from berth.simulate.simulation import Simulation


def waiting_members(simulation: Simulation, gang: GangView) -> list[api.Pod]:
    outcomes = filter(None, map(simulation.outcomes.get, gang.members))
    return [each.pod for each in outcomes if each.status == "waiting"]


def reassignment(simulation: Simulation, pod: api.Pod, scheduler: str) -> Iterator[Suggestion]:
    """For a pod of no known scheduler, and for its gang's members that name the same one."""

    def kin(each: api.Pod) -> tuple[str, str]:
        return simulation.outcomes[each.key].gang or each.key, each.spec.scheduler_name

    pods = [each.pod for each in simulation.outcomes.values() if each.status == "waiting"]
    rename = [Operation(("spec", "schedulerName"), scheduler)]
    edits = [Patch(each, rename, recreates=True) for each in pods if kin(each) == kin(pod)]
    yield Suggestion(f"set schedulerName: {scheduler}", edits)


def are_alike(one: api.Pod, other: api.Pod) -> bool:
    """Whether one change to a spec suits both. Each member has volumes of its own."""
    return len(one.spec.volumes) == len(other.spec.volumes) and replace(one.spec, volumes=()) == replace(
        other.spec, volumes=()
    )


def unready(simulation: Simulation, gang: GangView) -> Cause:
    """For a gang that is not ready."""
    why = gang.not_ready
    assert why
    if why.minimum is None and why.fault:
        return Cause("GangInvalid", "Its gang's definition cannot be read", f"{gang.key}: {why.fault}")
    if gang.spec is None:
        namespace, _, name = gang.key.partition("/")
        detail = f"there is no {why.source} {name.rpartition(':')[2]} in namespace {namespace}"
        options = () if ":" in name else _definitions(simulation, gang)
        return Cause("GangUndefined", "Its gang is not defined", detail, options)
    members, minimum = waiting_members(simulation, gang), simulation.cluster.gangs.minimum(gang.key)
    headline = "Its gang is incomplete"
    if len(gang.members) < minimum:
        detail = f"{gang.key} needs {counted(minimum, 'pod')}, and has only {len(gang.members):,}"
        detail += f"; {why.fault}" if why.fault else ""
        succeeded = gang.spec.minimum - minimum
        return Cause("GangIncomplete", headline, detail, _lower_minimum(gang, len(gang.members) + succeeded))
    gated = [pod for pod in members if pod.spec.scheduling_gates]
    names = listed(pod.metadata.name for pod in gated)
    ungate = [Patch(pod, [Operation(("spec", "schedulingGates"))]) for pod in gated]
    if gated:
        option = Suggestion(f"remove the scheduling gates of {names}", ungate)
        return Cause("GangIncomplete", headline, f"scheduling gates hold back {names}", [option])
    detail = f"fewer than {why.minimum:,} of its pods{why.among} are ready to be scheduled"
    return Cause("GangIncomplete", headline, detail)


def too_big(gang: GangView, rehearsal: Rehearsal, why: str) -> Cause:
    """`why` is what stops the next member."""
    assert gang.spec
    label = gang.spec.required_topology or rehearsal.search.unit.spec.required_topology
    levels = {each.required_topology for path in rehearsal.search.unit.subgroups.values() for each in path}
    within = f" within one {label}" if label else ""
    within += f", with each sub-group in one {listed(sorted(levels - {''}))}" if any(levels) else ""
    needs = f"{gang.key} needs {rehearsal.needed:,} members at once{within}"
    detail = f"{needs}, and there is room for {rehearsal.fitting:,}"
    return Cause("GangTooBig", "Its gang does not fit", f"{detail}; {why}", list(_loosenings(gang)))


def short_of_resources(gang: GangView, lacking: str) -> Cause:
    source = _source(gang)
    assert source
    option = Suggestion("remove minResources from its PodGroup", [_without(source, ("spec", "minResources"))])
    return Cause("GangTooBig", "Its gang does not fit", lacking, [option])


def _source(gang: GangView) -> ApiObject | None:
    return gang.definition.source if gang.definition else None


def _without(source: ApiObject, *paths: tuple[str, ...]) -> Patch:
    return Patch(source, [Operation(path) for path in paths])


def _loosenings(gang: GangView) -> Iterator[Suggestion]:
    if (source := _source(gang)) is None:
        return
    for keys in ([TOPOLOGY_REQUIRED], [SUBGROUP_REQUIRED, SUBGROUP_SIZE]):
        if keys[0] in source.metadata.annotations:
            edit = _without(source, *[("metadata", "annotations", key) for key in keys])
            what = f"the annotation{'s' * (len(keys) > 1)} {listed(keys)}"
            yield Suggestion(f"remove {what} from its {type(source).__name__}", [edit])
    if isinstance(source, volcano.PodGroup) and source.spec.network_topology:
        softened = Patch(source, [Operation(("spec", "networkTopology", "mode"), "soft")])
        yield Suggestion("set networkTopology.mode: soft in its PodGroup", [softened])


def _definitions(simulation: Simulation, gang: GangView) -> Iterator[Suggestion]:
    namespace, _, name = gang.key.partition("/")
    here = [each.metadata for each in simulation.all(PodGroup).values()]
    if meant := closest(name, [each.name for each in here if each.namespace == namespace]):
        label = [Operation(("metadata", "labels", LABEL), meant)]
        edits = [Patch(pod, label) for pod in waiting_members(simulation, gang)]
        yield Suggestion(f"label its members {LABEL}={meant}", edits)
    made = PodGroup(named(name, namespace), PodGroupSpec(len(gang.members)))
    yield Suggestion(f"create the PodGroup {name} with minMember: {len(gang.members)}", [Create(made)])


def _lower_minimum(gang: GangView, to: int) -> list[Suggestion]:
    if not (to and isinstance(source := _source(gang), coscheduling.PodGroup | volcano.PodGroup)):
        return []
    lowered = Patch(source, [Operation(("spec", "minMember"), to)])
    return [Suggestion(f"lower minMember to {to} in its PodGroup", [lowered])]


def breakage(simulation: Simulation, key: str) -> list[str]:
    """A warning, if the gang runs below its minimum."""
    cluster = simulation.cluster
    if (broken := cluster.gangs.breakage(cluster, key)) is None:
        return []
    return [f"Its gang is broken: {broken.sentence(sum(map(simulation.view.gpus_of, broken.idle)))}."]
