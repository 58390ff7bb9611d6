"""The GPUs that a sandbox's nodes publish through DRA, as a driver would."""

from collections.abc import Iterator

from berth.sandbox.binaries import Release

DRIVER = "gpu.example.com"
PER_NODE = 4
#: By default a node only counts its GPUs, as under a device plugin.
COUNTED = "counted"
KINDS = (COUNTED, "whole", "shared", "partitioned")

_GIBIBYTES, _QUARTERS = 80, 4
_PROFILES = {"whole": 4, "half": 2, "quarter": 1}

DEVICE_CLASS = {
    "metadata": {"name": DRIVER},
    "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]},
}


def slices(node: str, kind: str, release: Release) -> Iterator[object]:
    gpus = [f"gpu-{index}" for index in range(PER_NODE)]
    contents: list[dict[str, object]] = []
    if kind == "whole":
        contents = [{"devices": [_device(gpu, kind) for gpu in gpus]}]
    elif kind == "shared":
        contents = [{"devices": [_shared(gpu) for gpu in gpus]}]
    elif kind == "partitioned":
        contents = [
            {"devices": [part for gpu in gpus for part in _partitions(gpu)]},
            {"sharedCounters": [{"name": gpu, "counters": _quarters(0, _QUARTERS)} for gpu in gpus]},
        ]
        if not release.keeps_counters_apart:
            contents = [contents[0] | contents[1]]
    pool = {"name": node, "generation": 1, "resourceSliceCount": len(contents)}
    for index, content in enumerate(contents):
        spec = {"driver": DRIVER, "nodeName": node, "pool": pool, **content}
        yield {"metadata": {"name": f"{node}-{index}"}, "spec": spec}


def _device(name: str, profile: str, quarters: int = _QUARTERS) -> dict[str, object]:
    memory = {"value": f"{_GIBIBYTES * quarters // _QUARTERS}Gi"}
    return {"name": name, "attributes": {"profile": {"string": profile}}, "capacity": {"memory": memory}}


def _shared(gpu: str) -> dict[str, object]:
    policy = {"default": f"{_GIBIBYTES}Gi", "validRange": {"min": "1Gi", "step": "1Gi"}}
    memory = {"value": f"{_GIBIBYTES}Gi", "requestPolicy": policy}
    return _device(gpu, "shared") | {"allowMultipleAllocations": True, "capacity": {"memory": memory}}


def _partitions(gpu: str) -> Iterator[dict[str, object]]:
    for profile, size in _PROFILES.items():
        for start in range(0, _QUARTERS, size):
            name = gpu if size == _QUARTERS else f"{gpu}-{profile}-{start // size}"
            uses = {"counterSet": gpu, "counters": _quarters(start, size)}
            yield _device(name, profile, size) | {"consumesCounters": [uses]}


def _quarters(start: int, size: int) -> object:
    return {f"quarter-{index}": {"value": "1"} for index in range(start, start + size)}
