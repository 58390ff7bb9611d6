"""Numbers, lists and durations, as a sentence has them."""

from collections.abc import Iterable

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 3, last: str = "and") -> str:
    shown = list(names)
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1:,} more"]
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def duration(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 10:
        return f"{seconds:.2g}s"
    rest, parts = round(seconds), list[tuple[int, str]]()
    for size, unit in _UNITS:
        if parts or rest >= size:
            parts.append((rest // size, unit))
            rest %= size
    return "".join(f"{number}{unit}" for number, unit in parts[:2] if number)
