"""Warnings about the input, with those that are alike said once."""

from collections.abc import Hashable, Iterator
from itertools import islice

from berth.model.words import counted, listed

_MAX_SHOWN, _MAX_NAMED = 25, 5


class Remarks:
    def __init__(self) -> None:
        #: For each topic, its first warning, and the objects that it holds for.
        self._topics: dict[Hashable, tuple[str, dict[str, None]]] = {}

    def __bool__(self) -> bool:
        return bool(self._topics)

    def __iter__(self) -> Iterator[str]:
        for text, subjects in islice(self._topics.values(), _MAX_SHOWN):
            others = listed(islice(subjects, 1, None), _MAX_NAMED)
            yield f"{text} (likewise {others})" if others else text
        if len(self._topics) > _MAX_SHOWN:
            yield f"and {counted(len(self._topics) - _MAX_SHOWN, 'more warning')}"

    def add(self, place: str, subject: str, text: str, topic: Hashable = None) -> None:
        """Warnings are alike if they have one `topic`, or else one text."""
        known = self._topics.get(key := topic or text)
        if known is None:
            known = self._topics[key] = ": ".join(filter(None, (place, subject, text))), {}
        known[1][subject] = None
