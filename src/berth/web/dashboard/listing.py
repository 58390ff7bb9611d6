"""Filters, sorts and pages any table, as a URL's query says."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Generic, Protocol, TypeVar
from urllib.parse import urlencode

PAGE_SIZE = 50


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


def url(path: str, **query: object) -> str:
    """Without the empty values."""
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def named_like(rows: Iterable[T], text: str) -> list[T]:
    """Those whose names hold each of the words, in any case."""
    found = list(rows)
    for word in dict.fromkeys(text.lower().split()):
        found = [each for each in found if word in each.name.lower()]
    return found


class Listing(Generic[T]):
    def __init__(
        self,
        path: str,
        rows: Iterable[T],
        query: Mapping[str, str],
        filters: Sequence[str],
        sorts: Sequence[str],
    ) -> None:
        """`filters` and `sorts` name the rows' fields. With no sort asked for, rows keep their order."""
        self.path, self.fields, self.sorts = path, filters, sorts
        self.filters = {name: query[name] for name in ("q", *filters) if query.get(name)}
        self.sort = query.get("sort", "") if query.get("sort", "").removeprefix("-") in sorts else ""
        found = named_like(rows, query.get("q", ""))
        for name in self.filters.keys() - {"q"}:
            field, wanted = attrgetter(name), self.filters[name]
            # A queue stands for those below it too.
            below = (f"{wanted}.",) if name == "queue" else ()
            found = [each for each in found if field(each) == wanted or field(each).startswith(below)]
        if self.sort:
            found.sort(key=attrgetter(self.sort.removeprefix("-")), reverse=self.sort.startswith("-"))
        self.total, self.pages = len(found), max(-(-len(found) // PAGE_SIZE), 1)
        asked = query.get("page", "")[:9]
        self.page = min(max(int(asked), 1), self.pages) if asked.isdecimal() else 1
        self.first = (self.page - 1) * PAGE_SIZE
        self.rows = found[self.first : self.first + PAGE_SIZE]

    def at_page(self, page: int) -> str:
        return url(self.path, **self.filters, sort=self.sort, page=page)

    def sorted_by(self, field: str) -> str:
        """A second click turns the order round."""
        return url(self.path, **self.filters, sort=f"-{field}" if self.sort == field else field)
