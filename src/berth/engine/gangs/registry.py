"""Keeps track of gangs and their members."""

from collections.abc import Container

from berth.engine.actions import ShowGang
from berth.engine.changes import MemberFinished
from berth.engine.gangs.gang import Gang
from berth.model.gangs import GangDefinition, Membership
from berth.model.pod import Pod
from berth.state.cluster import Cluster


class GangRegistry:
    def __init__(self, cluster: Cluster, profiles: Container[str]) -> None:
        self.gangs: dict[str, Gang] = {}
        #: The gang of each finished member, by UID.
        self.finished: dict[str, str] = {}
        self.recounted: dict[str, None] = {}
        self._gang_of: dict[str, str] = {}
        self._ledger = cluster.gangs
        self._profiles = profiles
        self._dirty = cluster.gangs.dirty

    def define(self, key: str, definition: GangDefinition) -> None:
        gang = self._gang(key)
        if gang.definition is None or definition.metadata.uid != gang.definition.metadata.uid:
            gang.announced = None
        gang.definition = definition
        if (gang.spec, gang.fault) != (definition.spec, definition.fault):
            gang.spec, gang.fault = definition.spec, definition.fault
            self._ledger.specs.pop(key, None)
            if gang.spec:
                self._ledger.specs[key] = gang.spec
            self._dirty[key] = None

    def observe(self, pod: Pod, membership: Membership | None = None) -> None:
        if self._gang_of.get(pod.uid, pod.shape.gang) != pod.shape.gang:
            self.forget(pod.uid)
        if not pod.shape.gang or pod.uid in self.finished:
            return
        gang = self._gang(pod.shape.gang)
        old, gang.members[pod.uid] = gang.members.get(pod.uid), pod
        said = gang.memberships.pop(pod.uid, None)
        if membership and (membership.rank or membership.subgroups or membership.fault):
            gang.memberships[pod.uid] = membership
        self._gang_of[pod.uid] = gang.key
        gang.set_phase(pod.uid, pod.phase)
        if pod.node_name:
            gang.bound.add(pod.uid)
        gang.ours |= pod.shape.scheduler_name in self._profiles
        if (
            old is None
            or old.shape is not pod.shape
            or (old.gates, old.terminating) != (pod.gates, pod.terminating)
            or said != gang.memberships.get(pod.uid)
        ):
            self._dirty[gang.key] = None

    def forget(self, uid: str) -> None:
        if key := self._gang_of.pop(uid, None):
            gang = self._gang(key)
            del gang.members[uid]
            gang.memberships.pop(uid, None)
            if uid not in self.finished:
                gang.set_phase(uid, None)
            self._dirty[key] = None

    def finish(self, member: MemberFinished) -> None:
        uid, key = member.uid, member.gang
        if (old := self.finished.pop(uid, key)) != key:
            self._set_finished(old, uid, None)
        if key:
            self.finished[uid] = key
            self._set_finished(key, uid, member.phase)
            self.gangs[key].ours |= member.scheduler_name in self._profiles

    def announcements(self) -> list[ShowGang]:
        """Only a change in Berth's own count is announced, so it cannot fight a controller that disagrees."""
        actions = []
        for gang in [self.gangs[key] for key in self.recounted]:
            if gang.definition and gang.spec and gang.announced != (now := (gang.headcount, gang.spec)):
                actions.append(ShowGang(gang.definition, gang.headcount, first=gang.announced is None))
                gang.announced = now
            if gang.is_gone:
                self.drop(gang.key)
        self.recounted.clear()
        return actions

    def drop(self, key: str) -> None:
        del self.gangs[key]
        self.recounted.pop(key, None)
        self._ledger.specs.pop(key, None)
        self._dirty.pop(key, None)

    def _set_finished(self, key: str, uid: str, phase: str | None) -> None:
        gang = self._gang(key)
        gang.set_phase(uid, phase)
        self._ledger.succeeded.pop(key, None)
        if succeeded := gang.in_phase["Succeeded"]:
            self._ledger.succeeded[key] = succeeded
        self._dirty[key] = None

    def _gang(self, key: str) -> Gang:
        self.recounted[key] = None
        if key not in self.gangs:
            self.gangs[key] = Gang(key)
        return self.gangs[key]
