"""A pod as packing sees it: what it wants of GPUs, and what else it needs to use them."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.model.base import Value
from berth.model.devices import DeviceClaim, ExactRequest, ResourceClaim
from berth.model.gpus import is_gpu
from berth.model.resources import CPU, MEMORY, PODS
from berth.model.shape import Shape
from berth.plugins.dynamic_resources.demands import Option, demand_of, option_of
from berth.state.cluster import Cluster

#: A GPU is stranded on a node that has run out of any of these.
HOST_RESOURCES = (CPU, MEMORY, PODS)
#: Stands for all the devices that match.
_ALL_DEVICES = 1 << 31
_MOST = 1 << 20


class Want(Value):
    """One device: a unit of an extended resource, or one that DRA allocates, or either."""

    resource: str = ""
    option: Option | None = None


class Ask(Value):
    want: Want
    number: int

    @property
    def fewest(self) -> int:
        return 1 if self.number >= _ALL_DEVICES else self.number


class Size(Value):
    #: In the order of HOST_RESOURCES.
    amounts: tuple[int, ...]
    #: Each with its alternatives, in order of preference.
    requests: tuple[tuple[Ask, ...], ...]


def size_of(pod: Shape, cluster: Cluster, claims: list[ResourceClaim]) -> Size:
    """With every device that the claims ask for, GPU or not."""
    asks: list[tuple[Ask, ...]] = [
        (Ask(Want(resource, _served_by(resource, cluster)), min(amount, _MOST)),)
        for resource, amount in pod.requests.amounts
        if is_gpu(resource)
    ]
    for claim in claims:
        asks += _asks_in(claim.spec.devices, cluster)
    requests = [
        tuple([replace(ask, number=times * ask.number) for ask in request]) if times > 1 else request
        for request, times in Counter(asks).items()
    ]
    return Size(tuple([pod.requests.amount(each) for each in HOST_RESOURCES]), tuple(requests))


def _asks_in(claim: DeviceClaim, cluster: Cluster) -> Iterator[tuple[Ask, ...]]:
    classes = {each.device_class_name for request in claim.requests for _, each in request.alternatives}
    if classes <= cluster.devices.classes.keys():
        for options in demand_of(claim, cluster).requests:
            if asks := [
                Ask(Want(option=_bare(each)), min(each.count, _MOST) if each.count else _ALL_DEVICES)
                for each in options
                if not each.admin
            ]:
                yield tuple(asks)


def want_of_class(name: str, cluster: Cluster) -> Want:
    return Want(option=_bare(option_of("", ExactRequest(device_class_name=name), cluster)))


def _served_by(resource: str, cluster: Cluster) -> Option | None:
    class_name = cluster.devices.class_for.get(resource)
    return want_of_class(class_name, cluster).option if class_name else None


def _bare(option: Option) -> Option:
    """Without what does not decide which device will do."""
    return replace(option, name="", class_name="", count=1, merit=0)
