"""The small languages inside `queues.yaml`: amounts, flags, access lists and properties."""

import re
from collections.abc import Iterator, Mapping

from berth.model.base import InputError, at
from berth.model.documents import suggestion
from berth.model.quantity import parse_duration, parse_quantity
from berth.model.queues import EVERYONE, Audience, Policy, resource_of
from berth.model.resources import CPU, Amounts

VCORE = "vcore"
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)
_SORT, _SORT_PRIORITY = "application.sort.policy", "application.sort.priority"
_PRIORITY, _OFFSET = "priority.policy", "priority.offset"
_PREEMPTION, _DELAY = "preemption.policy", "preemption.delay"
_WEIGHT, _HALFLIFE, _STRADDLING = "berth.weight", "berth.fairshare.halflife", "berth.reclaim.straddling"
_STATE, _OVER_MAX_DELAY = "berth.state", "quota.preemption.delay"
_MIN_WEIGHT, _MAX_WEIGHT, _MAX_HALFLIFE_HOURS = 0.001, 1_000_000, 100_000
_NUMBER = re.compile(r"\d{1,20}\.?\d{0,20}|\.\d{1,20}", re.ASCII)
_MODEL_KEY = re.compile(r"[^@=\s]+@[\w./-]+=[\w.-]*", re.ASCII)
_CHOICES = {
    _SORT: ("fifo", "fair", "stateaware"),
    _SORT_PRIORITY: ("enabled", "disabled"),
    _PRIORITY: ("default", "fence"),
    _PREEMPTION: ("default", "fence", "disabled"),
    _STATE: ("active", "paused"),
}
_NO_BACKOFF = "a pod is retried only when a change could help it"
_IDLE_PROPERTIES = {
    "application.unschedasks.backoff": _NO_BACKOFF,
    "application.unschedasks.backoff.delay": _NO_BACKOFF,
}


def flag(text: str, default: bool = False) -> bool:
    if text and text.lower() not in _TRUTHS:
        raise InputError(f"{text!r} is not true or false")
    return _TRUTHS.get(text.lower(), default)


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\d{0,19}", text, re.ASCII):
        raise InputError(f"{text!r} is not a whole number of 0 or more")
    return int(text or 0)


def choice(text: str, options: tuple[str, ...]) -> str:
    """The first option is the default."""
    if text and text.lower() not in options:
        raise InputError(f"{text!r} is not one of {', '.join(options)}")
    return text.lower() or options[0]


def amounts(given: Mapping[str, str]) -> Amounts:
    """A `cpu` key limits nothing, as in YuniKorn."""
    found = {}
    for key, text in given.items():
        with at(key):
            name = resource_of(checked_key(key))
            amount = parse_quantity(text.replace(" ", "")) * (1000 if name in (VCORE, CPU) else 1)
            if amount < 0 or amount.denominator != 1:
                raise InputError(f"{text!r} is {'negative' if amount < 0 else 'not a whole amount'}")
        if name != CPU:
            found[CPU + key.removeprefix(VCORE) if name == VCORE else key] = int(amount)
    return tuple(sorted(found.items()))


def checked_key(key: str) -> str:
    if "@" in key and not _MODEL_KEY.fullmatch(key):
        raise InputError("a key with @ must be RESOURCE@LABEL=VALUE, such as example.com/gpu@model=h100")
    return key


def access_list(text: str) -> Audience:
    users, _, groups = text.rstrip().partition(" ")
    if " " in groups or (users.endswith(",") and groups):
        raise InputError(f"{text!r} must be users, one space, and groups, with no space after a comma")
    if EVERYONE in (users, groups):
        return Audience(everyone=True)
    return Audience(users=frozenset(users.split(",")) - {""}, groups=frozenset(groups.split(",")) - {""})


def policy(properties: Mapping[str, str]) -> Policy:
    chosen = {}
    for key, options in _CHOICES.items():
        with at(key):
            chosen[key] = choice(properties.get(key, ""), options)
    offset = properties.get(_OFFSET, "0")
    if not (re.fullmatch(r"[+-]?\d{1,10}", offset, re.ASCII) and -(2**31) <= int(offset) < 2**31):
        raise InputError(f"{_OFFSET}: {offset!r} is not a whole number of 32 bits")
    with at(_DELAY):
        delay = parse_duration(properties.get(_DELAY, "0"))
    with at(_OVER_MAX_DELAY):
        over_max_delay = max(parse_duration(properties.get(_OVER_MAX_DELAY) or "0"), 0)
    with at(_STRADDLING):
        straddling = flag(properties[_STRADDLING]) if properties.get(_STRADDLING) else None
    with at(_WEIGHT):
        weight = _weight(properties[_WEIGHT]) if properties.get(_WEIGHT) else None
    with at(_HALFLIFE):
        halflife = _halflife(properties.get(_HALFLIFE) or "0")
    return Policy(
        fair=chosen[_SORT] == "fair",
        priority_first=chosen[_SORT_PRIORITY] == "enabled",
        priority_offset=int(offset),
        priority_fence=chosen[_PRIORITY] == "fence",
        preemption_fence=chosen[_PREEMPTION] == "fence",
        never_victim=chosen[_PREEMPTION] == "disabled",
        reclaim_delay=delay if delay > 0 else Policy().reclaim_delay,
        straddling=straddling,
        paused=chosen[_STATE] == "paused",
        over_max_delay=over_max_delay,
        weight=weight,
        halflife=halflife,
    )


def _weight(text: str) -> float:
    if not (_NUMBER.fullmatch(text) and _MIN_WEIGHT <= float(text) <= _MAX_WEIGHT):
        raise InputError(f"{text[:100]!r} is not a number from {_MIN_WEIGHT} to {_MAX_WEIGHT}")
    return float(text)


def _halflife(text: str) -> float:
    if (seconds := parse_duration(text)) and not 1 <= seconds <= _MAX_HALFLIFE_HOURS * 3600:
        raise InputError(f"{text!r} is neither 0 nor from 1s to {_MAX_HALFLIFE_HOURS}h")
    return seconds


def heritable(properties: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in properties.items()
        if key not in (_PRIORITY, _OFFSET, _WEIGHT) and (key, value.lower()) != (_PREEMPTION, "fence")
    }


def idle_properties(properties: Mapping[str, str]) -> Iterator[str]:
    known = [*_CHOICES, _OFFSET, _DELAY, _WEIGHT, _HALFLIFE, _STRADDLING, _OVER_MAX_DELAY]
    for key in properties:
        if key not in known:
            yield f"{key} ({_IDLE_PROPERTIES.get(key) or f'no such property{suggestion(key, known)}'})"
        elif key == _DELAY and parse_duration(properties[key]) <= 0:
            yield f"{key} (it must be above 0, so the default of 30s holds)"
