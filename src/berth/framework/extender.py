"""An HTTP extender: a service that has a say in filtering, scoring, preemption or binding."""

from dataclasses import dataclass

from berth.model.shape import Shape


@dataclass(frozen=True)
class ClientTls:
    verifies: bool
    server_name: str
    #: In PEM.
    authority: bytes
    certificate: bytes
    key: bytes


@dataclass(frozen=True, eq=False)
class Extender:
    url: str
    #: Each is empty if the extender does not do that.
    filter_verb: str
    prioritize_verb: str
    preempt_verb: str
    bind_verb: str
    weight: int
    timeout: float
    #: It is sent nodes' names, and not the objects.
    knows_nodes: bool
    ignorable: bool
    #: If there are any, it is asked only about pods that request one.
    managed_resources: frozenset[str]
    #: Those of them that only the extender checks.
    ignored_resources: frozenset[str]
    tls: ClientTls

    def serves(self, pod: Shape) -> bool:
        managed = self.managed_resources
        return not managed or any(name in managed for name, _ in (*pod.requests.amounts, *pod.limits))
