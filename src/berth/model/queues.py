"""Berth's own idea of quota queues, whichever format defines them."""

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from berth.model.base import Value
from berth.model.resources import Amounts

ROOT, EVERYONE = "root", "*"
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
MAX_QUEUE_DEPTH = 32

#: Whom a limit within a queue is for, by name or EVERYONE.
Holder = tuple[Literal["user", "group"], str]


class Submission(Value):
    """Who sends a pod, and to which queue."""

    queue: str
    user: str
    groups: tuple[str, ...]
    #: False if the pod names no user, so that `user` is only a default.
    signed: bool


class Enrolment(Value):
    """All that a pod says about its place among the queues."""

    #: Unique within the namespace. Empty for a pod that names none.
    application: str
    submission: Submission
    #: Whether the pod asks to be the last choice as a victim. None leaves that to its priority class.
    last_choice: bool | None
    priority_class: str
    #: Why what the pod says cannot be used.
    fault: str = ""


class Audience(Value):
    """Some users and groups, each listed or matched by a pattern."""

    everyone: bool = False
    users: frozenset[str] | re.Pattern[str] = frozenset()
    groups: frozenset[str] | re.Pattern[str] = frozenset()

    def includes(self, who: Submission) -> bool:
        return self.everyone or _has(self.users, who.user) or any(_has(self.groups, g) for g in who.groups)


def _has(names: frozenset[str] | re.Pattern[str], name: str) -> bool:
    return name in names if isinstance(names, frozenset) else names.search(name) is not None


def resource_of(key: str) -> str:
    """A key of a queue's bounds is a resource, or `RESOURCE@LABEL=VALUE` for what some nodes give of it."""
    return key.partition("@")[0]


def label_of(key: str) -> tuple[str, str]:
    """The label and the value by which a key picks its nodes."""
    label, _, value = key.partition("@")[2].partition("=")
    return label, value


class Bounds(Value):
    guaranteed: Amounts = ()
    #: A resource that is left out is unlimited, and one at 0 is forbidden.
    max: Amounts = ()
    #: 0 for no limit.
    max_applications: int = 0

    @property
    def model_keys(self) -> list[str]:
        return [key for key, _ in (*self.guaranteed, *self.max) if "@" in key]


class Policy(Value):
    #: Applications take turns by their usage, instead of by their age.
    fair: bool = False
    priority_first: bool = True
    #: Added to the priorities within, as seen from outside. Behind a fence, only the offset is seen.
    priority_offset: int = 0
    priority_fence: bool = False
    #: Its pods find victims only within it.
    preemption_fence: bool = False
    never_victim: bool = False
    reclaim_delay: float = 30
    #: Between queues only guarantees count: its pods take back from any priority, and never evict by theirs.
    reclaims_any_priority: bool = False
    #: A gang that straddles its guarantee may be evicted whole. None leaves that to the scheduler.
    straddling: bool | None = None
    #: Neither it nor any queue below it admits new work.
    paused: bool = False
    #: Seconds for which it may be over its max before pods are evicted for that. 0 for ever.
    over_max_delay: float = 0
    #: Among its siblings. None counts as 1.
    weight: float | None = None
    #: In seconds, of the past use by which its children or users are ordered. 0 orders them by present use.
    halflife: float = 0


class Template(Value):
    """For the queues that placement rules create."""

    bounds: Bounds = Bounds()
    leaf_policy: Policy = Policy()
    parent_policy: Policy = Policy()


@dataclass(frozen=True)
class QueueSpec:
    is_leaf: bool
    bounds: Bounds = field(default_factory=Bounds)
    policy: Policy = field(default_factory=Policy)
    template: Template = field(default_factory=Template)
    #: Who may submit here and below.
    submitters: tuple[Audience, ...] = ()
    #: By name, or EVERYONE. Groups are in order of precedence.
    user_limits: dict[str, Bounds] = field(default_factory=dict)
    group_limits: dict[str, Bounds] = field(default_factory=dict)


class Source(Enum):
    """Where a placement rule takes a queue's name from."""

    POD = "the pod's queue label"
    USER = "the user's name"
    FIXED = "a fixed name"
    NAMESPACE = "the namespace's name"
    NAMESPACE_PARENT = "the namespace's parent queue"
    NOWHERE = "a tag"


class Rule(Value):
    source: Source
    fixed: str = ""
    creates: bool = False
    parent: "Rule | None" = None
    audience: Audience = Audience(everyone=True)
    #: The rule is for all but its audience.
    excludes: bool = False


class NodeSort(Value):
    packs: bool
    weights: tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class QueueConfig:
    #: By path, such as `root.a`, with each parent before its children.
    queues: dict[str, QueueSpec]
    rules: tuple[Rule, ...] = ()
    preemption: bool = True
    #: Pods may be evicted because their queue is over its max.
    quota_preemption: bool = False
    #: None leaves scoring to the profiles.
    node_sort: NodeSort | None = None
    #: Where the format has another name for a resource.
    aliases: dict[str, str] = field(default_factory=dict)
    #: Settings that change nothing, each with the reason.
    no_effect: tuple[str, ...] = ()
    #: A queue file that gives the same, as JSON. Empty if it came from none.
    file: str = field(default="", compare=False)

    @property
    def orders_by_past_use(self) -> bool:
        return any(
            spec.policy.halflife or spec.template.leaf_policy.halflife for spec in self.queues.values()
        )

    @property
    def model_keys(self) -> set[str]:
        return {
            key
            for spec in self.queues.values()
            for each in (
                spec.bounds,
                spec.template.bounds,
                *spec.user_limits.values(),
                *spec.group_limits.values(),
            )
            for key in each.model_keys
        }

    @property
    def tells_users_apart(self) -> bool:
        audiences = [each for spec in self.queues.values() for each in spec.submitters]
        for rule in self.rules:
            step: Rule | None = rule
            while step:
                if step.source is Source.USER:
                    return True
                audiences.append(step.audience)
                step = step.parent
        limited = any(spec.user_limits or spec.group_limits for spec in self.queues.values())
        return limited or any(each.users or each.groups for each in audiences)


class NamespaceTerms(Value):
    """What a namespace says about the queue that is created for its pods."""

    parent_queue: str = ""
    bounds: Bounds = Bounds()


def parent_path(path: str) -> str:
    return path.rpartition(".")[0]
