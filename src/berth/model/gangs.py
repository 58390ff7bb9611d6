"""Berth's own idea of a gang, whichever format defines it."""

from berth.model.base import ApiObject, Value
from berth.model.resources import Amounts

TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED = "berth/topology-required", "berth/topology-preferred"


class GangSpec(Value):
    minimum: int
    #: What must be free in the whole cluster before the gang starts.
    min_resources: Amounts = ()
    #: Node labels within one value of which the gang must stay, and should stay.
    required_topology: str = ""
    preferred_topology: str = ""
    #: Seconds for which a refused binding may be retried with its room kept.
    timeout: float | None = None


class GangDefinition(ApiObject):
    """An object that defines the gang of its own namespace and name."""

    def gang(self) -> GangSpec:
        raise NotImplementedError


class Headcount(Value):
    """A gang's pods."""

    existing: int
    running: int
    succeeded: int
    failed: int
