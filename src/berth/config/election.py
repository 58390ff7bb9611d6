"""The settings of leader election, with kube-scheduler's defaults and checks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from berth.config.schema import LeaderElection
from berth.model.base import InputError, at
from berth.model.quantity import parse_duration
from berth.model.shape import DEFAULT_SCHEDULER

#: A candidate waits for the retry period, and up to this many more.
JITTER = 1.2


@dataclass(frozen=True)
class Election:
    namespace: str
    name: str
    #: In seconds.
    lease_duration: float
    renew_deadline: float
    retry_period: float


def with_defaults(given: LeaderElection, scheduler_names: Sequence[str]) -> LeaderElection:
    """Beside another scheduler, Berth must not compete for that one's lease."""
    beside = scheduler_names and DEFAULT_SCHEDULER not in scheduler_names
    return LeaderElection(
        leader_elect=given.leader_elect is not False,
        lease_duration=given.lease_duration or "15s",
        renew_deadline=given.renew_deadline or "10s",
        retry_period=given.retry_period or "2s",
        resource_lock=given.resource_lock or "leases",
        resource_name=given.resource_name or (scheduler_names[0] if beside else "kube-scheduler"),
        resource_namespace=given.resource_namespace or "kube-system",
    )


def election_of(settled: LeaderElection) -> Election | None:
    """For settings that have their defaults. None if there is to be no election."""
    lease, renew, retry = (
        _seconds("leaseDuration", settled.lease_duration),
        _seconds("renewDeadline", settled.renew_deadline),
        _seconds("retryPeriod", settled.retry_period),
    )
    if not settled.leader_elect:
        return None
    if settled.resource_lock != "leases":
        raise InputError(f"leaderElection.resourceLock: must be leases, not {settled.resource_lock!r}")
    if not lease > renew > JITTER * retry > 0:
        raise InputError(
            f"leaderElection: leaseDuration must be above renewDeadline, that above {JITTER} times"
            " retryPeriod, and that above 0"
        )
    namespace, name = settled.resource_namespace or "", settled.resource_name or ""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*", f"{namespace}/{name}"):
        raise InputError(f"leaderElection: {namespace}/{name} is not a valid namespace and name for a Lease")
    return Election(namespace, name, lease, renew, retry)


def _seconds(field: str, duration: str | None) -> float:
    with at(f"leaderElection.{field}"):
        return parse_duration(duration or "0")
