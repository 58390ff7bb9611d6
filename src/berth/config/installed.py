"""Finds plugins by entry point. One is imported only if a configuration enables it."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points

from berth import extension
from berth.model.base import InputError
from berth.plugins.installed import InstalledPlugin

GROUP = "berth.plugins"


def names() -> set[str]:
    return entry_points(group=GROUP).names


def points(name: str) -> frozenset[str]:
    plugin = _load(name)
    return frozenset(
        each for each in ("filter", "score") if getattr(plugin, each) is not getattr(extension.Plugin, each)
    )


def build(name: str, args: Mapping[str, object], path: str) -> InstalledPlugin:
    try:
        return InstalledPlugin(name, _load(name)(args))
    except Exception as error:
        raise InputError(
            f"{path}: {name}: {error if isinstance(error, ValueError) else repr(error)}"
        ) from None


@cache
def _load(name: str) -> type[extension.Plugin]:
    first, *others = entry_points(group=GROUP, name=name)
    if others:
        raise InputError(f"plugin {name}: installed twice, as {first.value} and {others[0].value}")
    try:
        found = first.load()
    except Exception as error:
        raise InputError(f"plugin {name}: cannot import {first.value}: {error!r}") from None
    if not (isinstance(found, type) and issubclass(found, extension.Plugin)):
        raise InputError(f"plugin {name}: {first.value} is not a subclass of berth.extension.Plugin")
    return found
