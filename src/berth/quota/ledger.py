"""Files pods under applications and applications under queues."""

from collections.abc import Hashable, Iterable
from itertools import chain, count

from msgspec.structs import replace

from berth.model.pod import Pod
from berth.model.queues import ROOT, Enrolment, NamespaceTerms, QueueConfig, QueueSpec, Submission
from berth.quota.accounts import Application, Queue, Rank
from berth.quota.book import Book
from berth.quota.history import History
from berth.quota.placement import NoQueueError, Placement
from berth.quota.plugins import Plugins
from berth.quota.tariff import Tariff, asks_for_gpus
from berth.quota.tree import MAX_CREATED, RECOVERY, Tree
from berth.state.charges import Charge
from berth.state.cluster import Cluster
from berth.state.columns import Cache

_NO_TERMS = NamespaceTerms()
_KEPT_PLACEMENTS = 2048


class Ledger(Book):
    def __init__(self, exempt_namespaces: Iterable[str]) -> None:
        super().__init__(exempt_namespaces)
        # Until a scheduler gives it its own.
        self.attach(Plugins(Cluster()))
        #: Why there is no configuration yet; empty once there is one.
        self.unconfigured = "the queues have not been read yet"
        self.applications: dict[Application, None] = {}
        self.terms: dict[str, NamespaceTerms] = {}
        self.last_choice_classes: set[str] = set()
        #: For the engine to take: the applications whose queue has changed.
        self.moved: dict[Application, None] = {}
        #: Rises when the bounds of some queue change.
        self.limits_version = 0
        self._open: dict[Hashable, Application] = {}
        self._order = count()
        #: By namespace, the applications for which no further queue could be created.
        self._crowded_out: dict[str, dict[Application, None]] = {}
        #: What the rules gave, by submission and namespace.
        self._placements: Cache[tuple[Submission, str], tuple[str, str]] = Cache(_KEPT_PLACEMENTS)

    def attach(self, plugins: Plugins) -> None:
        """To a cluster, before anything is counted."""
        self.tariff, self.history = Tariff(plugins.cluster, plugins), History(plugins.cluster.timeline)
        self.tree = Tree(QueueConfig({ROOT: QueueSpec(is_leaf=False)}), self.history)

    def is_last_choice(self, pod: Pod) -> bool:
        app = self.application_of.get(pod.uid)
        said = app.pods[pod.uid] if app else None
        if said is None:
            return False
        return (
            said.priority_class in self.last_choice_classes if said.last_choice is None else said.last_choice
        )

    def reprice_all(self) -> None:
        self.reprice(self.application_of)
        self.moved |= self.applications

    def enrol(self, pod: Pod, enrolment: Enrolment) -> Application:
        """For a pod that is neither enrolled nor charged."""
        rank = pod.created, not enrolment.submission.queue, pod.name
        app = self._join(pod.uid, pod.namespace, enrolment, rank)
        app.asks_for_gpus = app.asks_for_gpus or (bool(app.name) and asks_for_gpus(pod))
        return app

    def amend(self, uid: str, enrolment: Enrolment) -> None:
        """A placed pod stays in its queue, whatever it now says. It may still ask to be spared."""
        app = self.application_of.get(uid)
        if app and (said := app.pods[uid]) and said.last_choice != enrolment.last_choice:
            app.pods[uid] = replace(said, last_choice=enrolment.last_choice)

    def enrol_placeholder(self, pod: Pod, app: Application) -> None:
        self.application_of[pod.uid], app.pods[pod.uid] = app, None
        app.asks_for_gpus = app.asks_for_gpus or asks_for_gpus(pod)

    def withdraw(self, uid: str) -> None:
        """For a pod that is no longer charged."""
        app = self.application_of.pop(uid, None)
        if app is None:
            return
        if enrolment := app.pods.pop(uid):
            rank, voices = app.voices[enrolment.submission]
            app.voices[enrolment.submission] = rank, voices - 1
            if voices == 1:
                del app.voices[enrolment.submission]
        if not app.pods:
            self._close(app)
            del self.applications[app]
            self.tree.unfile(app)
            self._apply_terms(app.queue)
            self.history.forget_oldest()
            if app.namespace in self._crowded_out:
                self._crowded_out[app.namespace].pop(app, None)
                self._let_in_next(app.namespace)
        elif app.voices and app.submission not in app.voices and not app.size:
            self._follow(app, min(app.voices, key=lambda each: app.voices[each]))

    def configure(self, config: QueueConfig) -> None:
        """Running applications stay in their queues, which drain if they are no longer configured."""
        self.history.close_all()
        self.limits_version += 1
        self.tree, self.unconfigured = Tree(config, self.history), ""
        self._placements.clear()
        self._crowded_out.clear()
        stayed = []
        for app in self.applications:
            old = app.queue if app.size and not app.refusal else None
            path, app.refusal = self._place(app)
            if old and old.path != path:
                app.refusal = ""
                stayed.append(app)
            self._file(app, self.tree.keep(old) if old and old.path != path else self.tree.open(path))
        for queue in self.tree.queues.values():
            self._apply_terms(queue)
        self.moved |= self.applications
        for app in stayed:
            if not app.name:
                self._split(app)
        self._learn_keys()
        if self.history.is_running:
            self.history.start()

    def explain_absence(self, why: str) -> None:
        if self.unconfigured not in ("", why):
            self.unconfigured = why
            for app in self.applications:
                app.refusal = why
            self.moved |= self.applications

    def set_terms(self, namespace: str, terms: NamespaceTerms) -> None:
        if self.terms.get(namespace, _NO_TERMS) == terms:
            return
        before = self.terms.pop(namespace, _NO_TERMS)
        if terms != _NO_TERMS:
            self.terms[namespace] = terms
        for queue in [each for each in self.tree.queues.values() if namespace in each.namespaces]:
            self._apply_terms(queue)
        if before.parent_queue != terms.parent_queue:
            self._placements.clear()
            for app in [each for each in self.applications if each.namespace == namespace]:
                self._move(app)
        if before.bounds.model_keys != terms.bounds.model_keys:
            self._learn_keys()

    def _learn_keys(self) -> None:
        keys = self.tree.config.model_keys.union(*[each.bounds.model_keys for each in self.terms.values()])
        if keys != self.tariff.models.keys:
            self.tariff.models.set_keys(keys)
            self.reprice(self.application_of)

    def _join(self, uid: str, namespace: str, enrolment: Enrolment, rank: Rank) -> Application:
        who = enrolment.submission
        key = namespace, enrolment.application or who
        app = self._open.get(key)
        if app is None:
            app = self._open[key] = Application(key, namespace, enrolment, rank, next(self._order))
            self.applications[app] = None
            self._settle(app)
        self.application_of[uid], app.pods[uid] = app, enrolment
        first, voices = app.voices.get(who, (rank, 0))
        app.voices[who] = min(first, rank), voices + 1
        # A name breaks ties between pods of one second, and is no reason to move what runs.
        ahead = rank[:2] < app.rank[:2] if app.size else rank < app.rank
        if ahead or not (app.size or app.submission in app.voices):
            self._follow(app, who)
        return app

    def _follow(self, app: Application, who: Submission) -> None:
        before, app.submission, app.rank = app.submission, who, app.voices[who][0]
        if who != before:
            self._move(app)

    def _place(self, app: Application) -> tuple[str, str]:
        """Where the application counts, and why it may not go there, if it may not."""
        if self.unconfigured:
            return RECOVERY, self.unconfigured
        key = app.submission, app.namespace
        if (found := self._placements.find(key)) is None:
            self._placements.keep(key, found := self._follow_rules(*key))
        if self.tree.has_room_for(found[0], app.namespace):
            return found
        self._crowded_out.setdefault(app.namespace, {})[app] = None
        return RECOVERY, f"namespace {app.namespace} is at the limit of {MAX_CREATED:,} queues created for it"

    def _let_in_next(self, namespace: str) -> None:
        """One of the namespace's created queues may have gone."""
        waiting = self._crowded_out[namespace]
        while waiting and self.tree.created_for[namespace] < MAX_CREATED:
            del waiting[app := next(iter(waiting))]
            self._move(app)
        if not waiting:
            del self._crowded_out[namespace]

    def _follow_rules(self, who: Submission, namespace: str) -> tuple[str, str]:
        placement = Placement(self.tree.config, who, namespace, self.terms.get(namespace, _NO_TERMS))
        try:
            return placement.path(), ""
        except NoQueueError as error:
            return placement.named_leaf() or RECOVERY, f"no placement rule gives the pod a queue: {error}"

    def _settle(self, app: Application) -> None:
        path, app.refusal = self._place(app)
        self._file(app, self.tree.open(path))
        self._apply_terms(app.queue)

    def _file(self, app: Application, queue: Queue) -> None:
        self.tree.file(app, queue)
        app.used, app.placed, app.size = {}, 0, 0
        for (_, charge), bill in app.charges.items():
            app.post(charge, bill, 1)

    def _move(self, app: Application) -> None:
        for (_, charge), bill in app.charges.items():
            app.post(charge, bill, -1)
        self.history.follow(app.accounts)
        old = app.queue
        self.tree.unfile(app)
        self._apply_terms(old)
        self._settle(app)
        self.history.follow(app.accounts)
        self.moved[app] = None

    def _apply_terms(self, queue: Queue) -> None:
        self.limits_version += (changed := self.tree.apply_terms(queue, self.terms))
        for each in queue.subtree() if changed else ():
            for app in chain.from_iterable(each.namespaces.values()):
                app.note_limits()
                self.moved[app] = None

    def _close(self, app: Application) -> None:
        if self._open.get(app.key) is app:
            del self._open[app.key]

    def _split(self, app: Application) -> None:
        """Pods that name no application never stop coming, so only those that run keep the old queue."""
        self._close(app)
        for uid, enrolment in list(app.pods.items()):
            if enrolment and not {(uid, Charge.PLACED), (uid, Charge.HELD)} & app.charges.keys():
                self.withdraw(uid)
                self.moved[self._join(uid, app.namespace, enrolment, app.rank)] = None
