"""Reads and checks placement rules."""

import re
from collections.abc import Iterator

from berth.dialects.yunikorn import schema, values
from berth.model.base import InputError, at
from berth.model.queues import QUEUE_NAME, ROOT, Audience, QueueSpec, Rule, Source, parent_path

_SOURCES = {"provided": Source.POD, "user": Source.USER, "fixed": Source.FIXED, "tag": Source.NOWHERE}
_TAGS = {"namespace": Source.NAMESPACE, "namespace.parentqueue": Source.NAMESPACE_PARENT}
_PATTERN_SIGNS = frozenset("^$*+?()[{}|")


def read_rule(given: schema.Rule) -> Rule:
    source, value = _SOURCES.get(given.name.lower()), given.value.lower()
    if source is None:
        raise InputError(f"name: {given.name!r} is not one of {', '.join(_SOURCES)}")
    if source in (Source.FIXED, Source.NOWHERE) and not value:
        raise InputError(f"value: a {given.name} rule needs one")
    if source is Source.FIXED and not all(map(QUEUE_NAME.fullmatch, value.split("."))):
        raise InputError(f"value: {given.value!r} is not a queue's name")
    if source is Source.FIXED and given.parent and value.split(".")[0] == ROOT:
        raise InputError(f"parent: cannot be used, since {value} is a full path")
    with at("parent"):
        parent = read_rule(given.parent) if given.parent else None
    with at("create"):
        creates = values.flag(given.create)
    with at("filter"):
        users, groups = _names(given.filter.users), _names(given.filter.groups)
        excludes = values.choice(given.filter.type, ("allow", "deny")) == "deny"
    return Rule(
        source=_TAGS.get(value, source) if source is Source.NOWHERE else source,
        fixed=value if source is Source.FIXED else "",
        creates=creates,
        parent=parent,
        audience=Audience(not (users or groups), users, groups),
        excludes=excludes,
    )


def check_fixed(rule: Rule, queues: dict[str, QueueSpec], wants_leaf: bool = True) -> None:
    """A rule that always names the same queue must be able to use it."""
    if rule.parent:
        check_fixed(rule.parent, queues, wants_leaf=False)
    if not (path := _fixed_path(rule)):
        return
    nearest = path
    while nearest not in queues:
        nearest = parent_path(nearest)
    if nearest != path and wants_leaf and not rule.creates:
        raise InputError(f"queue {path} does not exist, and the rule may not create it")
    if queues[nearest].is_leaf != (wants_leaf and nearest == path):
        raise InputError(f"queue {nearest} is {'a leaf' if queues[nearest].is_leaf else 'not a leaf'}")


def idle_tags(given: schema.Rule) -> Iterator[str]:
    if given.name.lower() == "tag" and given.value.lower() not in _TAGS:
        yield f"tag {given.value!r} (pods have only the tags {' and '.join(_TAGS)})"
    if given.parent:
        yield from idle_tags(given.parent)


def _fixed_path(rule: Rule) -> str:
    if rule.source is not Source.FIXED:
        return ""
    if rule.fixed.split(".")[0] == ROOT:
        return rule.fixed
    parent = _fixed_path(rule.parent) if rule.parent else ROOT
    return parent and f"{parent}.{rule.fixed}"


def _names(given: tuple[str, ...]) -> frozenset[str] | re.Pattern[str]:
    if len(given) != 1 or _PATTERN_SIGNS.isdisjoint(given[0]):
        return frozenset(given)
    try:
        return re.compile(given[0])
    except re.error as error:
        raise InputError(f"{given[0]!r} is not a regular expression: {error}") from None
