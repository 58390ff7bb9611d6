"""A configuration file, checked and ready to use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from berth.config.election import election_of, with_defaults
from berth.config.extenders import extenders_of
from berth.config.profiles import build_profile
from berth.config.schema import API_VERSION, KIND, Configuration, ProfileConfig
from berth.framework.policy import Policy
from berth.framework.profile import Profile
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.documents import convert_strictly, holdings, read_file
from berth.model.features import Features
from berth.model.shape import DEFAULT_SCHEDULER

_MAX_BYTES = 4 << 20
#: A plugin's argument, and whether the rule that reads it is in force.
_GATED_ARGUMENTS: dict[str, Callable[[Features], bool]] = {
    "shape": lambda features: features.storage_capacity_score,
    "bindingTimeout": lambda features: features.binding_conditions,
}
_EVERY_NODE = "Berth scores every feasible node"


@dataclass(frozen=True)
class Settings:
    config: Configuration
    profiles: tuple[Profile, ...]
    #: The settings that are accepted but change nothing, each with the reason.
    no_effect: tuple[str, ...]
    policy: Policy = field(default_factory=Policy)

    def no_effect_under(self, features: Features) -> list[str]:
        """The further settings that change nothing with these rules."""
        found = [
            f"{plugin.name}'s {name} (its feature is off in {features.release} with these gates)"
            for profile in self.config.profiles
            for plugin in profile.plugin_config
            for name, is_read in _GATED_ARGUMENTS.items()
            if name in plugin.args and not is_read(features)
        ]
        return list(dict.fromkeys(found))


def load_settings(path: Path | None, scheduler_names: Sequence[str] = ()) -> Settings:
    if path is None:
        return settings_from(Configuration(), scheduler_names)
    documents = read_file(path, _MAX_BYTES)
    if len(documents) != 1:
        raise InputError(f"{path}: expected one {KIND}, found {len(documents)} documents")
    documents[0].decode(dict[str, object])
    try:
        data = documents[0].plain()
        assert isinstance(data, dict)
        if data.get("kind") == "ConfigMap":
            held = holdings(documents[0].decode(ConfigMap).data)
            raise InputError(f"is a ConfigMap{held}; give the {KIND} as a file of its own")
        for name, expected in (("kind", KIND), ("apiVersion", API_VERSION)):
            if data.get(name) != expected:
                raise InputError(f"{name}: must be {expected}, not {data.get(name, '')!r}")
        return settings_from(convert_strictly(data, Configuration), scheduler_names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def settings_from(config: Configuration, scheduler_names: Sequence[str] = ()) -> Settings:
    """`scheduler_names` each get a copy of the configuration's only profile."""
    _check(config)
    given = config.profiles or (ProfileConfig(),)
    if scheduler_names and len(given) > 1:
        raise InputError("--scheduler-name cannot be used with several profiles, which name themselves")
    no_effect, extenders = _without_effect(config), extenders_of(config.extenders)
    profiles: dict[str, Profile] = {}
    named: list[ProfileConfig] = []
    for index, each in enumerate(given):
        path = f"profiles[{index}]"
        if not each.scheduler_name and len(given) > 1:
            raise InputError(f"{path}.schedulerName: required when there are several profiles")
        if each.percentage_of_nodes_to_score not in (None, 100):
            no_effect.append(f"{path}.percentageOfNodesToScore ({_EVERY_NODE})")
        for name in dict.fromkeys(scheduler_names) or [each.scheduler_name or DEFAULT_SCHEDULER]:
            if name in profiles:
                raise InputError(f"{path}.schedulerName: {name!r} is used twice")
            profiles[name] = build_profile(each, name, path, no_effect, extenders)
            named.append(msgspec.structs.replace(each, scheduler_name=name))
    config = msgspec.structs.replace(config, profiles=tuple(named))
    return Settings(config, tuple(profiles.values()), tuple(dict.fromkeys(no_effect)))


def _check(config: Configuration) -> None:
    if config.pod_max_backoff_seconds < config.pod_initial_backoff_seconds:
        raise InputError("podMaxBackoffSeconds: must be at least podInitialBackoffSeconds")
    election_of(with_defaults(config.leader_election, ()))


def _without_effect(config: Configuration) -> list[str]:
    client = config.client_connection
    found = {
        "parallelism (Berth judges all nodes at once)": config.parallelism is not None,
        f"percentageOfNodesToScore ({_EVERY_NODE})": config.percentage_of_nodes_to_score not in (None, 100),
        "enableProfiling (there is no pprof endpoint)": config.enable_profiling,
        "enableContentionProfiling (there is no pprof endpoint)": config.enable_contention_profiling,
        "clientConnection.contentType (Berth speaks JSON)": client.content_type
        not in ("", "application/json"),
        "clientConnection.acceptContentTypes (Berth speaks JSON)": client.accept_content_types
        not in ("", "application/json"),
    }
    return [setting for setting, given in found.items() if given]
