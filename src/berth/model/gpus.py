"""Which resources and devices are GPUs, or accelerators like them."""

import re
from functools import lru_cache

from berth.model.devices import IMPLICIT_RESOURCE_PREFIX
from berth.model.resources import is_extended

# Vendors of accelerators are too many to list. These words mark what else nodes commonly offer: network
# adapters, host devices, and the memory or cores of a GPU that another resource counts.
_OTHER_WORDS = re.compile(
    r"\b(?:rdma\w*|hca\w*|sriov\w*|mlnx\w*|ib\d*|infiniband|roce|efa|eni|nics?|(?:dra)?net(?:work(?:ing)?)?|ip"
    r"|privateipv4address|hostdev|dpdk|kvm|tun|vhost|fuse|sgx|qat|domain|imex|licen[cs]es?|cpu"
    r"|\w*mem(?:ory)?|\w*cores)\b",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def names_gpus(name: str) -> bool:
    """For the name of a resource or a DRA driver."""
    # A vendor's domain may end in .net.
    return not _OTHER_WORDS.search(re.sub(r"(?<!dra)\.net(?=/|$)", "", name).replace("_", "-"))


def is_gpu(resource: str) -> bool:
    if resource.startswith(IMPLICIT_RESOURCE_PREFIX):
        return names_gpus(resource.removeprefix(IMPLICIT_RESOURCE_PREFIX))
    return is_extended(resource) and names_gpus(resource)
