"""A group's priority class, which counts for all its pods."""

from berth.dialects.dialect import Reading
from berth.dialects.store import Store
from berth.dialects.yunikorn.metadata import PRIORITY_CLASSES, PriorityClass

__all__ = ["PRIORITY_CLASSES", "PriorityClass", "take_priority"]


def take_priority(store: Store, reading: Reading, name: str) -> None:
    if (priority := store.part(PriorityClass, name, _value)) is not None:
        reading.amend(priority=priority)
    elif name != reading.pod.spec.priority_class_name:
        why = store.why_unreadable(PriorityClass) or "it does not exist"
        reading.warnings.append(f"it keeps its own priority, and not that of its group's class {name}: {why}")


def _value(found: PriorityClass) -> int:
    return found.value
