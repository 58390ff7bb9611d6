"""Reads and checks the queues of a partition."""

from collections import Counter
from collections.abc import Iterator, Mapping

from berth.dialects.yunikorn import schema, values
from berth.dialects.yunikorn.values import VCORE
from berth.model.base import InputError, at
from berth.model.queues import (
    EVERYONE,
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    ROOT,
    Bounds,
    QueueSpec,
    Template,
    parent_path,
    resource_of,
)
from berth.model.resources import CPU, Amounts, shown

MAX_QUEUES = 50_000


class Tree:
    def __init__(self, root: schema.Queue) -> None:
        self.queues: dict[str, QueueSpec] = {}
        self.no_effect: list[str] = []
        if root.resources != schema.Resources():
            raise InputError("queue root: resources: the root takes none; the cluster's size is not quota")
        self._read(root, ROOT, {}, schema.ChildTemplate())

    def _read(
        self, queue: schema.Queue, path: str, inherited: Mapping[str, str], template: schema.ChildTemplate
    ) -> Amounts:
        """Returns what the queue is guaranteed: by itself, or else through its children."""
        properties = {**inherited, **queue.properties}
        template = template if queue.childtemplate == schema.ChildTemplate() else queue.childtemplate
        with at(f"queue {path}"):
            spec = self.queues[path] = self._spec(queue, path, properties, template)
            self._check_against_ancestors(path, spec)
            self._note_idle(queue, path, spec)
        promised: Counter[str] = Counter()
        for child in queue.queues:
            with at(f"queue {path}"):
                child_path = self._path_for(child.name, path)
            promised.update(dict(self._read(child, child_path, values.heritable(properties), template)))
        total = tuple(promised.items())
        with at(f"queue {path}"):
            _check_within(total, spec.bounds.guaranteed, "its children's guarantees add up to", "its own")
            for other, above in [(path, spec), *self._ancestors(path)]:
                _check_within(
                    total, above.bounds.max, "its children's guarantees add up to", f"{other}'s max"
                )
        return spec.bounds.guaranteed or total

    def _path_for(self, name: str, parent: str) -> str:
        path = f"{parent}.{name.lower()}"
        if not QUEUE_NAME.fullmatch(name):
            raise InputError(f"a child's name, {name[:100]!r}, must be 1 to 64 letters, digits or _:#/@-")
        if path in self.queues:
            raise InputError(f"two children are named {name.lower()!r}")
        if path.count(".") >= MAX_QUEUE_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_QUEUE_DEPTH}")
        if len(self.queues) >= MAX_QUEUES:
            raise InputError(f"more than the limit of {MAX_QUEUES:,} queues")
        return path

    def _spec(
        self, queue: schema.Queue, path: str, properties: Mapping[str, str], template: schema.ChildTemplate
    ) -> QueueSpec:
        with at("parent"):
            is_leaf = not (values.flag(queue.parent) or queue.queues or path == ROOT)
        with at("properties"):
            policy, handed_down = values.policy(properties), values.heritable(properties)
        with at("childtemplate"):
            for_children = Template(
                _bounds(template),
                values.policy(handed_down | template.properties),
                values.policy(handed_down),
            )
        submitters = []
        for field, text in (("submitacl", queue.submitacl), ("adminacl", queue.adminacl)):
            with at(field):
                submitters += [values.access_list(text)] if text else []
        return QueueSpec(is_leaf, _bounds(queue), policy, for_children, tuple(submitters), *_limits(queue))

    def _ancestors(self, path: str) -> Iterator[tuple[str, QueueSpec]]:
        while path := parent_path(path):
            yield path, self.queues[path]

    def _check_against_ancestors(self, path: str, spec: QueueSpec) -> None:
        ancestors = list(self._ancestors(path))
        for other, above in ancestors:
            _check_within(spec.bounds.max, above.bounds.max, "its max is", f"{other}'s max")
        for other, above in ancestors[:1]:
            most = above.bounds.max_applications
            if most and not 0 < spec.bounds.max_applications <= most:
                raise InputError(f"maxapplications: must be set, and at most {other}'s {most}")
        for kind, limits in (("user", spec.user_limits), ("group", spec.group_limits)):
            for name, limit in limits.items():
                subject = f"the limit for {kind} {name} is"
                _check_limit(limit, spec.bounds, subject, "the queue's max")
                for other, above in ancestors:
                    theirs = above.user_limits if kind == "user" else above.group_limits
                    if wider := theirs.get(name) or theirs.get(EVERYONE):
                        _check_limit(limit, wider, subject, f"the limit at {other}")

    def _note_idle(self, queue: schema.Queue, path: str, spec: QueueSpec) -> None:
        template = queue.childtemplate
        idle = [*values.idle_properties(queue.properties), *values.idle_properties(template.properties)]
        lists = [each for r in (queue.resources, template.resources) for each in (r.guaranteed, r.max)]
        if any(CPU in map(resource_of, each) for each in (*lists, *[e.maxresources for e in queue.limits])):
            idle.append(f"{CPU} (write {VCORE})")
        if any(each.maxapplications and not int(each.maxapplications) for each in (queue, template)):
            idle.append("maxapplications: 0 (it means no limit; to admit nothing, set berth.state: paused)")
        if path == ROOT and spec.policy.weight:
            idle.append("berth.weight (the root has no siblings, and a weight is not inherited)")
        if spec.is_leaf and template != schema.ChildTemplate():
            idle.append("childtemplate (the queue is a leaf; add parent: true)")
        self.no_effect += [f"queue {path}: {each}" for each in idle]


def _bounds(given: schema.Queue | schema.ChildTemplate) -> Bounds:
    with at("guaranteed"):
        guaranteed = tuple([each for each in values.amounts(given.resources.guaranteed) if each[1]])
    with at("max"):
        most = values.amounts(given.resources.max)
    _check_within(guaranteed, most, "its guarantee is", "its max")
    with at("maxapplications"):
        return Bounds(guaranteed, most, values.whole_number(given.maxapplications))


def _limits(queue: schema.Queue) -> tuple[dict[str, Bounds], dict[str, Bounds]]:
    users, groups = dict[str, Bounds](), dict[str, Bounds]()
    for index, limit in enumerate(queue.limits):
        with at(f"limits[{index}]"):
            if not (limit.users or limit.groups):
                raise InputError("names no user or group")
            if not (limit.maxresources or values.whole_number(limit.maxapplications)):
                raise InputError("sets neither maxresources nor maxapplications")
            bounds = Bounds(
                (), values.amounts(limit.maxresources), values.whole_number(limit.maxapplications)
            )
            for kind, names, found in (("user", limit.users, users), ("group", limit.groups, groups)):
                for name in names:
                    if name in found:
                        raise InputError(f"{kind} {name!r} has two limits")
                    if EVERYONE in found:
                        raise InputError(f"{kind} {name!r} comes after '*', which must be last")
                    found[name] = bounds
    if list(groups) == [EVERYONE]:
        raise InputError("limits: group '*' needs a named group beside it")
    return users, groups


def _check_limit(limit: Bounds, wider: Bounds, subject: str, ceiling: str) -> None:
    _check_within(limit.max, wider.max, subject, ceiling)
    if 0 < wider.max_applications < limit.max_applications:
        raise InputError(
            f"{subject} {limit.max_applications} applications, above {ceiling} of {wider.max_applications}"
        )


def _check_within(some: Amounts, most: Amounts, subject: str, ceiling: str) -> None:
    """What is given for one model must also be within the bound on all models."""
    bounds = dict(most)
    for key, amount in some:
        name = resource_of(key)
        if amount > (bound := min(bounds.get(key, amount), bounds.get(name, amount))):
            written = VCORE + key.removeprefix(CPU) if name == CPU else key
            raise InputError(
                f"{subject} {shown(name, amount)} {written}, above {ceiling} of {shown(name, bound)}"
            )
