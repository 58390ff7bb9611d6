"""The queues that exist: those configured, those that rules have created, and those that drain."""

from collections import Counter
from collections.abc import Iterator, Mapping

from berth.model.queues import (
    EVERYONE,
    ROOT,
    Bounds,
    Holder,
    NamespaceTerms,
    Policy,
    QueueConfig,
    QueueSpec,
    Submission,
    parent_path,
)
from berth.quota.accounts import Account, Application, Queue
from berth.quota.history import History

#: Where pods are counted that no rule places.
RECOVERY = f"{ROOT}.@recovery@"
#: One namespace's pods may be in so many queues that rules have created.
MAX_CREATED = 1000


class Tree:
    def __init__(self, config: QueueConfig, history: History) -> None:
        self.config = config
        self.queues: dict[str, Queue] = {}
        #: By namespace, how many created leaves it has applications in.
        self.created_for: Counter[str] = Counter()
        self._history = history
        self._policies: dict[str, list[Policy]] = {}
        for path, spec in config.queues.items():
            self._policies.setdefault(parent_path(path), []).append(spec.policy)
        for path, spec in config.queues.items():
            self._add(path, spec)
        self.root = self.queues[ROOT]

    def open(self, path: str, is_leaf: bool = True) -> Queue:
        """The queue, created if need be."""
        queue = self.queues.get(path)
        if queue is None or queue.draining:
            template = self.open(parent_path(path), is_leaf=False).spec.template
            spec = QueueSpec(False, policy=template.parent_policy, template=template)
            if is_leaf:
                spec = QueueSpec(True, template.bounds, template.leaf_policy, template)
            queue = queue or self._add(path, QueueSpec(True) if path == RECOVERY else spec)
            queue.draining = False
        return queue

    def keep(self, old: Queue) -> Queue:
        """A queue of an earlier tree, draining if this one lacks it."""
        if old.path not in self.queues:
            self.keep(old.lineage[1])
            queue = self._add(old.path, old.spec)
            queue.set_bounds(old.bounds)
            queue.draining = True
        return self.queues[old.path]

    def file(self, app: Application, queue: Queue) -> None:
        app.queue, app.user = queue, None
        app.accounts = tuple(_accounts(queue, app.submission)) if queue.has_holders else queue.lineage
        if queue.halflife or app.submission.signed:
            user = self._user_in(queue, app.submission.user)
            app.accounts, app.user = (user, *app.accounts), user if queue.halflife else None
        app.note_limits()
        if app.namespace not in queue.namespaces and self._is_created(queue.path):
            self.created_for[app.namespace] += 1
        queue.namespaces.setdefault(app.namespace, {})[app] = None
        for account in app.accounts:
            account.members += 1

    def unfile(self, app: Application) -> None:
        del app.queue.namespaces[app.namespace][app]
        if not app.queue.namespaces[app.namespace]:
            del app.queue.namespaces[app.namespace]
            if self._is_created(app.queue.path):
                self.created_for[app.namespace] -= 1
                if not self.created_for[app.namespace]:
                    del self.created_for[app.namespace]
        for account in app.accounts:
            account.members -= 1
            if account.members or (isinstance(account, Queue) and account.path in self.config.queues):
                continue
            self._history.close(account)
            if isinstance(account, Queue):
                del self.queues[account.path], account.lineage[1].children[account]
            else:
                del account.queue.subaccounts[account.title]

    def has_room_for(self, path: str, namespace: str) -> bool:
        """Whether the namespace may have an application in the leaf, however many others it has made."""
        if self.created_for[namespace] < MAX_CREATED or not self._is_created(path):
            return True
        return path in self.queues and namespace in self.queues[path].namespaces

    def apply_terms(self, queue: Queue, terms: Mapping[str, NamespaceTerms]) -> bool:
        """A created queue takes its bounds from its namespace. Returns whether they changed."""
        if queue.draining or not self._is_created(queue.path):
            return False
        spoken = [each for each in queue.namespaces if each in terms and terms[each].bounds != Bounds()]
        given, default = terms[min(spoken)].bounds if spoken else Bounds(), queue.spec.bounds
        bounds = Bounds(
            given.guaranteed or default.guaranteed,
            given.max or default.max,
            given.max_applications or default.max_applications,
        )
        if changed := bounds != queue.bounds:
            queue.set_bounds(bounds)
        return changed

    def _is_created(self, path: str) -> bool:
        return path not in self.config.queues and path != RECOVERY

    def _add(self, path: str, spec: QueueSpec) -> Queue:
        parent = self.queues.get(parent_path(path))
        queue = self.queues[path] = Queue(path, spec, parent)
        if parent:
            parent.children[queue] = None
        if children := self._policies.get(path):
            # A half-life on every one of some siblings says as much as one on their parent.
            queue.halflife = queue.halflife or min(each.halflife for each in children)
            queue.is_weighted |= bool(queue.halflife or any(each.weight for each in children))
        self._history.open(queue, (path, ""), (parent or queue).halflife, spec.policy.weight or 1.0)
        return queue

    def _user_in(self, leaf: Queue, user: str) -> Account:
        title = f"user {user} in {leaf.title}"
        if (account := leaf.subaccounts.get(title)) is None:
            account = leaf.subaccounts[title] = Account(title, leaf, Bounds())
            self._history.open(account, (leaf.path, user), leaf.halflife, 1.0)
        return account


def _accounts(leaf: Queue, who: Submission) -> Iterator[Account]:
    """An application counts for one group: the first with a limit, from the leaf up."""
    groups = (name for queue in leaf.lineage for name in queue.spec.group_limits) if who.groups else ()
    group = next((name for name in groups if name in who.groups or name == EVERYONE), "")
    for queue in leaf.lineage:
        yield queue
        users = queue.spec.user_limits
        user = who.user if who.user in users else EVERYONE
        limits: tuple[tuple[str, Holder, Bounds | None], ...] = (
            (f"user {who.user}", ("user", user), users.get(user)),
            (f"group {group}", ("group", group), queue.spec.group_limits.get(group)),
        )
        for subject, holder, bounds in limits:
            if bounds:
                title = f"the limit of {subject} in {queue.title}"
                if title not in queue.subaccounts:
                    queue.subaccounts[title] = Account(title, queue, bounds, holder)
                yield queue.subaccounts[title]
