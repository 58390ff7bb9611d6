"""Placement rules: which queue an application goes to."""

from collections.abc import Iterator

from berth.model.queues import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    ROOT,
    NamespaceTerms,
    QueueConfig,
    Rule,
    Source,
    Submission,
    parent_path,
)

_DEFAULT = Rule(Source.FIXED, f"{ROOT}.default")


class _MismatchError(Exception):
    """The rule has no queue for the application, and the next may."""


class NoQueueError(Exception):
    pass


class Placement:
    """Reads only the configured queues, so the answer is the same after a restart."""

    def __init__(self, config: QueueConfig, who: Submission, namespace: str, terms: NamespaceTerms) -> None:
        self._config = config
        self._who = who
        self._names = {
            Source.POD: who.queue,
            Source.USER: who.user,
            Source.NAMESPACE: namespace,
            Source.NAMESPACE_PARENT: terms.parent_queue,
        }

    def path(self) -> str:
        misses: dict[str, None] = {}
        fallback = [_DEFAULT] if _DEFAULT.fixed in self._config.queues else []
        for rule in (*self._config.rules, *fallback):
            try:
                return self._usable(self._named_by(rule))
            except _MismatchError as miss:
                misses[str(miss)] = None
        raise NoQueueError("; ".join(misses))

    def named_leaf(self) -> str | None:
        """The first configured leaf that a rule names, whoever may submit to it."""
        for rule in self._config.rules:
            try:
                spec = self._config.queues.get(path := self._named_by(rule))
            except (_MismatchError, NoQueueError):
                continue
            if spec and spec.is_leaf:
                return path
        return None

    def _named_by(self, rule: Rule) -> str:
        if rule.audience.includes(self._who) == rule.excludes:
            raise _MismatchError(f"the rule for {rule.source.value} is not for {self._user()}")
        name = self._names.get(rule.source, rule.fixed).lower()
        if not name:
            raise _MismatchError(f"{rule.source.value} is not set")
        if rule.source is Source.FIXED:
            is_full = name.split(".")[0] == ROOT
        else:
            is_full = rule.source is not Source.USER and name.startswith(f"{ROOT}.")
            name = name if is_full else name.replace(".", "_dot_")
        if name.count(".") >= MAX_QUEUE_DEPTH or not all(map(QUEUE_NAME.fullmatch, name.split("."))):
            raise NoQueueError(f"{name[:100]!r}, from {rule.source.value}, is not a queue's name")
        path = name if is_full else f"{self._named_by(rule.parent) if rule.parent else ROOT}.{name}"
        if path not in self._config.queues and not rule.creates:
            raise _MismatchError(f"queue {path} does not exist")
        return path

    def _usable(self, path: str) -> str:
        queues = self._config.queues
        nearest, *above = [each for each in _lineage(path) if each in queues]
        if nearest == path and not queues[path].is_leaf:
            raise _MismatchError(f"queue {path} is not a leaf")
        if nearest != path and queues[nearest].is_leaf:
            raise NoQueueError(f"queue {path} cannot be created, since {nearest} is a leaf")
        if not any(acl.includes(self._who) for each in (nearest, *above) for acl in queues[each].submitters):
            raise _MismatchError(f"{self._user()} may not submit to queue {path}")
        return path

    def _user(self) -> str:
        return f"user {self._who.user[:100]}{'' if self._who.signed else ' (the pod names no user)'}"


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = parent_path(path)
