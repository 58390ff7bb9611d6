"""Bounds what the task groups of a tenant, which is a queue or else a namespace, may build and hold."""

from collections import Counter
from dataclasses import dataclass, field

from berth.engine.gangs.gang import Gang
from berth.model.pod import Pod
from berth.quota.ledger import Ledger
from berth.quota.limits import excess
from berth.state.cluster import Cluster

#: A tenant's gangs that wait may have so many times the placeholders that it may have placed.
_BACKLOG = 10
#: So few are cheap enough to build, and then get the queue's full answer.
_FEW = 100


@dataclass
class _Tenant:
    #: Placeholders by gang, and in all.
    built: Counter[str] = field(default_factory=Counter)
    placed: Counter[str] = field(default_factory=Counter)
    all_built: int = 0
    all_placed: int = 0
    #: How many each gang has yet to build or place, and whether it was last allowed to.
    asking: dict[str, tuple[int, bool]] = field(default_factory=dict)


class Allowances:
    def __init__(self, cluster: Cluster, ledger: Ledger, most: int) -> None:
        self._dirty = cluster.gangs.dirty
        self._ledger = ledger
        self._most = most
        self._tenants: dict[str, _Tenant] = {}
        self._tenant_of: dict[str, str] = {}

    def refusal_to_build(self, gang: Gang, missing: dict[Pod, int]) -> str:
        """`missing` counts the members that need a placeholder, by a sample of each role."""
        wanted, name = sum(missing.values()), self._name(gang)
        if wanted > self._most:
            return f"{wanted:,} of its members do not exist, and --max-placeholders is {self._most:,}"
        app = next(filter(None, map(self._ledger.application_of.get, gang.members)), None)
        if app and wanted > _FEW:
            total = Counter[str]()
            for sample, count in missing.items():
                total.update({key: count * amount for key, amount in sample.shape.requests.amounts})
            if (over := excess(app, tuple(total.items()))) and over.is_hopeless:
                return over.explain(self._ledger.tree.config.aliases)
        tenant = self._tenants.get(name, _Tenant())
        if (
            wanted > tenant.built[gang.key]
            and tenant.all_built - tenant.built[gang.key] + wanted > self._backlog
        ):
            return (
                f"the task groups of {name} wait for {self._backlog:,} members already, by --max-placeholders"
            )
        return ""

    def refusal_to_place(self, gang: Gang) -> str:
        name = self._tenant_of.get(gang.key, "")
        if (tenant := self._tenants.get(name)) is None or self._allows(tenant, gang.key, 0):
            return ""
        return f"{name} may keep room for {self._most:,} missing members at a time, by --max-placeholders"

    def count(self, gang: Gang, built: int, placed: int, unbuilt: int) -> None:
        """Other gangs of its tenant hear of it if that changes what they may do."""
        name, before = self._name(gang), self._tenant_of.pop(gang.key, None)
        if before is not None and before != name:
            self._set(before, gang.key, 0, 0, 0)
        if built or unbuilt:
            self._tenant_of[gang.key] = name
        if built or unbuilt or before == name:
            self._set(name, gang.key, built, placed, unbuilt)

    @property
    def _backlog(self) -> int:
        return _BACKLOG * self._most

    def _set(self, name: str, key: str, built: int, placed: int, unbuilt: int) -> None:
        tenant = self._tenants.setdefault(name, _Tenant())
        before = tenant.all_built, tenant.all_placed
        tenant.all_built += built - tenant.built.pop(key, 0)
        tenant.all_placed += placed - tenant.placed.pop(key, 0)
        tenant.asking.pop(key, None)
        if built:
            tenant.built[key], tenant.placed[key] = built, placed
        for other, (more, was_allowed) in tenant.asking.items() if self._is_tight(tenant, *before) else ():
            if self._allows(tenant, other, more) != was_allowed:
                self._dirty[other] = None
        if unbuilt or built > placed:
            tenant.asking[key] = unbuilt, self._allows(tenant, key, unbuilt)
        if not (tenant.built or tenant.asking):
            del self._tenants[name]

    def _is_tight(self, tenant: _Tenant, built: int, placed: int) -> bool:
        """Whether a change from these totals could matter to anyone."""
        return (built, placed) != (tenant.all_built, tenant.all_placed) and max(
            built, tenant.all_built
        ) > self._most

    def _allows(self, tenant: _Tenant, key: str, unbuilt: int) -> bool:
        if unbuilt:
            return tenant.all_built + unbuilt <= self._backlog
        unplaced = tenant.built[key] - tenant.placed[key]
        return not unplaced or tenant.all_placed + unplaced <= self._most

    def _name(self, gang: Gang) -> str:
        app = next(filter(None, map(self._ledger.application_of.get, gang.members)), None)
        return app.queue.title if app else f"namespace {gang.key.partition('/')[0]}"
