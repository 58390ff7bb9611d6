"""Turns requests for extended resources, such as example.com/gpu, into the requests of a claim."""

from collections.abc import Mapping, Sequence

from berth.model.claims import ContainerAsk
from berth.model.devices import ExactRequest, Request

#: Container, resource and request.
Mappings = tuple[tuple[str, str, str], ...]


def extended_requests(
    asks: Sequence[ContainerAsk], class_for: Mapping[str, str]
) -> tuple[tuple[Request, ...], Mappings]:
    """For the resources in `class_for`.

    Lasting containers get their own devices. An init container borrows from those that start after it, and
    one more request covers the largest shortfall among the init containers.
    """
    requests: list[Request] = []
    mappings: list[tuple[str, str, str]] = []
    for resource, class_name in class_for.items():
        counts = {ask: ask.count for ask in asks if ask.resource == resource and ask.lasting}
        lenders = {
            ask: [other for other in counts if other.position > ask.position]
            for ask in asks
            if ask.resource == resource and not ask.lasting
        }
        mappings += [(ask.container, resource, ask.request) for ask in counts]
        shortfalls = {
            ask: ask.count - sum(other.count for other in others) for ask, others in lenders.items()
        }
        neediest = max(shortfalls, key=shortfalls.__getitem__, default=None)
        if neediest and shortfalls[neediest] > 0:
            counts[neediest] = shortfalls[neediest]
        for ask, others in lenders.items():
            missing = ask.count
            for lender in (*others, neediest):
                if lender and missing > 0:
                    mappings.append((ask.container, resource, lender.request))
                    missing -= counts[lender]
        requests += [
            Request(ask.request, ExactRequest(device_class_name=class_name, count=count))
            for ask, count in counts.items()
        ]
    return tuple(requests), tuple(mappings)
