"""The history as it is stored. Every later release must go on reading each version of it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from berth.model.base import InputError, Wire
from berth.model.resources import CPU, PODS
from berth.quota.history import History, Name
from berth.quota.meter import Meter, Use

#: The ConfigMap's key.
KEY = "history.json"
VERSION = 1
#: A ConfigMap holds 1 MiB, of which the rest is left for other keys.
MAX_BYTES = 700 << 10

_Number = Annotated[float, msgspec.Meta(ge=0, le=1e100)]


class NewerFormatError(InputError):
    pass


class _Versioned(Wire):
    version: Annotated[int, msgspec.Meta(ge=1)]


class _Entry(Wire):
    """Use is in core-seconds, byte-seconds or unit-seconds, and times are in seconds."""

    queue: str
    user: str = ""
    total: dict[str, _Number] = {}
    recent: dict[str, _Number] = {}
    span: _Number = 0.0
    halflife: _Number = 0.0
    weight: Annotated[float, msgspec.Meta(gt=0, le=1e100)] = 1.0


class _Record(_Versioned):
    saved_at: Annotated[datetime, msgspec.Meta(tz=True)]
    entries: list[_Entry]
    #: How many of the smallest did not fit.
    omitted: int = 0


@dataclass(frozen=True)
class StoredHistory:
    meters: dict[Name, Meter]
    saved_at: float
    omitted: int


def encode(history: History, now: float, max_bytes: int = MAX_BYTES) -> tuple[str, int]:
    """Also returns how many entries had to be left out."""
    entries = [_entry(name, meter, now) for name, meter in history.meters()]
    kept, room = [], max_bytes - 200
    for entry in _largest_first(entries):
        if (room := room - len(msgspec.json.encode(entry)) - 1) < 0:
            break
        kept.append(entry)
    record = _Record(VERSION, datetime.fromtimestamp(now, UTC), kept, len(entries) - len(kept))
    return msgspec.json.encode(record).decode(), record.omitted


def decode(text: str) -> StoredHistory:
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise NewerFormatError(f"{KEY} has version {version}, and this release reads up to {VERSION}")
        record = msgspec.json.decode(text, type=_Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{KEY}: {error}") from None
    saved_at, meters = record.saved_at.timestamp(), {}
    for entry in record.entries:
        meter = meters[entry.queue, entry.user] = Meter(saved_at)
        meter.earlier, meter.recent = _in_millicores(entry.total), _in_millicores(entry.recent)
        meter.span, meter.halflife, meter.weight = entry.span, entry.halflife, entry.weight
    return StoredHistory(meters, saved_at, record.omitted)


def _entry(name: Name, meter: Meter, now: float) -> _Entry:
    meter.advance(now)
    return _Entry(
        *name, _stored(meter.total), _stored(meter.recent), round(meter.span, 3), meter.halflife, meter.weight
    )


def _stored(use: Use) -> Use:
    plain = {
        name: n / 1000 if name == CPU else n for name, n in use.items() if name != PODS and "@" not in name
    }
    return {name: round(amount, 3) for name, amount in sorted(plain.items()) if amount >= 0.001}


def _in_millicores(use: Use) -> Use:
    return {name: amount * 1000 if name == CPU else amount for name, amount in use.items()}


def _largest_first(entries: list[_Entry]) -> list[_Entry]:
    """Those that order anything are first. Each counts by the resource of which it has used the most."""
    most: dict[tuple[bool, str], float] = {}
    for entry in entries:
        for name, amount in (entry.recent or entry.total).items():
            most[bool(entry.recent), name] = max(most.get((bool(entry.recent), name), 0), amount)

    def size(entry: _Entry) -> tuple[bool, float]:
        use, orders = entry.recent or entry.total, bool(entry.recent)
        return orders, max([amount / most[orders, name] for name, amount in use.items()], default=0)

    return sorted(entries, key=size, reverse=True)
