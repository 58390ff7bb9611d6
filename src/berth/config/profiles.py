"""Works out which plugins run at each extension point, by kube-scheduler's rules, and builds them."""

from typing import get_args

from msgspec.structs import replace

from berth.config import installed
from berth.config.registry import OWN_SEARCH, PLUGINS, CoschedulingArgs, DefaultPreemptionArgs
from berth.config.schema import API_VERSION, PluginSet, Point, ProfileConfig
from berth.framework.extender import Extender
from berth.framework.plugin import Plugin
from berth.framework.profile import PreemptionLimits, Profile
from berth.model.base import InputError, Setting
from berth.model.documents import convert_strictly, misspelt, suggestion
from berth.plugins.node_resources_fit import NodeResourcesFit, NodeResourcesFitArgs
from berth.plugins.unsupported_fields import UnsupportedFields
from berth.plugins.volume_binding import VolumeBindingArgs

#: Plugin names in order, with their weights.
_Weighted = dict[str, int]

_POINTS: list[str] = list(get_args(Point))
_SCHEDULER_PLUGINS = (
    "LoadVariationRiskBalancing", "LowRiskOverCommitment", "NetworkOverhead", "NodeResourceTopologyMatch",
    "NodeResourcesAllocatable", "Peaks", "PodState", "PreemptionToleration", "QOSSort", "SySched",
    "TargetLoadPacking", "TopologicalSort",
)  # fmt: skip
# Berth runs these as part of the point that they serve.
_SERVED_POINTS = {"preFilter": "filter", "preScore": "score", "reserve": "filter", "preBind": "filter"}
_WORKLOAD_POINTS = ("placementGenerate", "placementScore", "podGroupPostFilter")
# CapacityScheduling's own configuration puts it in DefaultPreemption's place.
_PREEMPTING = {"DefaultPreemption", "CapacityScheduling"}
_IDLE_ARGUMENTS = {
    "podGroupBackoffSeconds": "a gang is retried only when a change could help it",
    "podGroupRejectPercentage": "a gang that does not fit holds nothing",
    "filterTimeout": "the search for devices is bounded by its steps",
}


def build_profile(
    config: ProfileConfig, name: str, path: str, no_effect: list[str], extenders: tuple[Extender, ...]
) -> Profile:
    """`path` locates the profile in its file. Settings that change nothing are added to `no_effect`."""
    running = _plugins_by_point(config, f"{path}.plugins", no_effect)
    enabled = {plugin for plugins in running.values() for plugin in plugins}
    args = _arguments(config, path, enabled, no_effect)
    built: dict[str, Plugin] = {}
    left_to_extenders = {name for each in extenders for name in each.ignored_resources}
    for plugin, registration in PLUGINS.items():
        try:
            if plugin == "NodeResourcesFit":
                fit = args[plugin]
                assert isinstance(fit, NodeResourcesFitArgs)
                ignored = fit.ignored_resources | left_to_extenders
                fit = replace(fit, ignored_resources=ignored)
                built[plugin] = NodeResourcesFit(fit, with_devices="DynamicResources" in running["filter"])
            elif registration.build:
                built[plugin] = (
                    registration.build(args[plugin]) if registration.args else registration.build()
                )
        except InputError as error:
            raise InputError(f"{path}.pluginConfig: {plugin}: {error}") from None
    for plugin in enabled - PLUGINS.keys():
        given = next((each.args for each in config.plugin_config if each.name == plugin), {})
        built[plugin] = installed.build(plugin, given, f"{path}.pluginConfig")
    limits, volumes = args["DefaultPreemption"], args["VolumeBinding"]
    gangs = args["Coscheduling"]
    assert isinstance(gangs, CoschedulingArgs)
    assert isinstance(volumes, VolumeBindingArgs)
    assert isinstance(limits, DefaultPreemptionArgs)
    if not (limits.min_candidate_nodes_percentage or limits.min_candidate_nodes_absolute):
        raise InputError(f"{path}.pluginConfig: DefaultPreemption: the two minimums cannot both be 0")
    preemption = PreemptionLimits(limits.min_candidate_nodes_percentage, limits.min_candidate_nodes_absolute)
    return Profile(
        name=name,
        honours_gates="SchedulingGates" in running["preEnqueue"],
        filters=(
            UnsupportedFields(left_to_extenders),
            *[built[plugin] for plugin in running["filter"] if plugin in built],
        ),
        scorers=tuple(
            (built[plugin], weight) for plugin, weight in running["score"].items() if plugin in built
        ),
        deallocates_claims="DynamicResources" in running["postFilter"],
        gang_timeout=gangs.permit_waiting_time_seconds,
        bind_timeout=volumes.bind_timeout_seconds,
        preemption=preemption if running["postFilter"].keys() & _PREEMPTING else None,
        elastic_quota="CapacityScheduling" in enabled,
        extenders=extenders,
    )


def _plugins_by_point(config: ProfileConfig, path: str, no_effect: list[str]) -> dict[str, _Weighted]:
    sets = dict.fromkeys(_POINTS, PluginSet())
    for point, given in config.plugins.items():
        if point not in sets:
            raise InputError(f"unknown field '{path}.{point}'{suggestion(point, _POINTS)}")
        sets[point] = convert_strictly(given, PluginSet, f"{path}.{point}")
        _check_names(sets[point], point, f"{path}.{point}", no_effect)
    multi_point = sets.pop("multiPoint")
    everywhere = {
        name: each.weight
        for name, each in PLUGINS.items()
        if each.by_default and not multi_point.disables(name)
    }
    everywhere |= {each.name: each.weight or 1 for each in multi_point.enabled}
    running = {point: _at_point(point, given, everywhere) for point, given in sets.items()}
    for point in ("queueSort", "bind"):
        if not running[point]:
            raise InputError(f"{path}.{point}: a plugin is required")
    for point, served in _SERVED_POINTS.items():
        for name in running[served]:
            if point in _points(name) and name not in running[point]:
                no_effect.append(f"{path}.{point}: leaving out {name} (it runs wherever its {served} does)")
    return running


def _plugin_hint(name: str) -> str:
    if name in _SCHEDULER_PLUGINS:
        return "; it is one of scheduler-plugins' that Berth does not support"
    meant = misspelt(name, [*PLUGINS, *installed.names()])
    return f"; did you mean {meant!r}?" if meant else "; another project's Go plugins are not supported"


def _check_names(given: PluginSet, point: str, path: str, no_effect: list[str]) -> None:
    names = [each.name for each in given.enabled]
    for name in names:
        if name not in PLUGINS and name not in installed.names():
            raise InputError(f"{path}.enabled: Berth has no plugin {name!r}{_plugin_hint(name)}")
        known = PLUGINS.get(name)
        if point not in ("multiPoint", *_points(name), *(known.idle_points if known else ())):
            raise InputError(f"{path}.enabled: {name} is not a {point} plugin")
        if names.count(name) > 1:
            raise InputError(f"{path}.enabled: {name} is listed twice")
        if why := OWN_SEARCH if point in _WORKLOAD_POINTS else known and known.without_effect:
            no_effect.append(f"{path}.enabled: {name} ({why})")
    if any(each.name == "Coscheduling" for each in given.disabled):
        no_effect.append(f"{path}.disabled: Coscheduling (a pod with the gang label is always in a gang)")
    unknown = [
        each.name
        for each in given.disabled
        if each.name not in (*PLUGINS, "*") and each.name not in installed.names()
    ]
    no_effect += [f"{path}.disabled: {name!r} (there is no such plugin)" for name in unknown]


def _points(name: str) -> frozenset[str]:
    return PLUGINS[name].points if name in PLUGINS else installed.points(name)


def _at_point(point: str, given: PluginSet, everywhere: _Weighted) -> _Weighted:
    own = {each.name: each.weight or 1 for each in given.enabled}
    inherited = {
        name: weight
        for name, weight in everywhere.items()
        if point in _points(name) and not given.disables(name)
    }
    # A plugin named both here and in multiPoint goes first; one named only here goes last.
    order = [*[name for name in own if name in inherited], *inherited, *own]
    return {name: (inherited | own)[name] for name in order}


def _arguments(
    config: ProfileConfig, path: str, enabled: set[str], no_effect: list[str]
) -> dict[str, Setting]:
    args = {name: registration.args() for name, registration in PLUGINS.items() if registration.args}
    seen = set()
    for index, entry in enumerate(config.plugin_config):
        where = f"{path}.pluginConfig[{index}]"
        if entry.name in seen:
            raise InputError(f"{where}: {entry.name} is configured twice")
        seen.add(entry.name)
        given = dict(entry.args)
        if entry.name in enabled - PLUGINS.keys():
            continue
        if entry.name not in args:
            no_effect.append(
                f"{where} (no plugin {entry.name!r} takes arguments)"
                + (f"; did you mean {meant!r}?" if (meant := misspelt(entry.name, args)) else "")
            )
            continue
        for field, expected in (("apiVersion", API_VERSION), ("kind", f"{entry.name}Args")):
            if given.pop(field, expected) != expected:
                raise InputError(f"{where}.args.{field}: must be {expected}")
        args[entry.name] = convert_strictly(given, type(args[entry.name]), f"{where}.args")
        if entry.name not in (*enabled, "Coscheduling"):
            no_effect.append(f"{where} ({entry.name} is not enabled)")
        else:
            no_effect += [
                f"{where}.args.{field} ({why})" for field, why in _IDLE_ARGUMENTS.items() if field in given
            ]
    return args
