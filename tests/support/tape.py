"""Makes a recording with no cluster: tells the real recorder what its watches would."""

import copy
import gzip
import json
from datetime import UTC, datetime

import msgspec

from berth.engine.changes import Deleted, Listed, Updated
from berth.recording import kept, lines
from berth.recording.anonymize import Names
from berth.recording.files import Appender
from berth.recording.recorder import Recorder

EPOCH = 1_800_000_000
_KINDS = (kept.ALL_PODS, *kept.KINDS, kept.QUEUE_FILE)


def lines_in(path):
    return [json.loads(each) for each in gzip.decompress(path.read_bytes()).splitlines()]


def _kind_of(manifest):
    return next(
        kind
        for kind in _KINDS
        if kind.name == manifest["kind"]
        and manifest["apiVersion"] in [each.api_version for each in kind.versions]
    )


def _decoded(manifest):
    return msgspec.convert(manifest, _kind_of(manifest).type)


class Tape:
    """Objects are known by name. Times are seconds from the start. Each method returns the tape."""

    def __init__(self, path, *first, minor=34):
        self.path, self.now = path, 0
        self.objects, self.recorder, self._made = {}, Recorder(Names()), 0
        self._is_watching = True
        self.recorder.note(lines.Started(EPOCH, lines.FORMAT, lines.VERSION))
        self.recorder.note_release(minor, EPOCH)
        self.create(*first).recorder.sync(EPOCH)

    def at(self, seconds):
        self.now = seconds
        return self

    def create(self, *manifests):
        for manifest in map(copy.deepcopy, manifests):
            self._made += 1
            manifest["metadata"] = {"uid": f"uid-{self._made:05}", **manifest["metadata"]}
            manifest["metadata"]["creationTimestamp"] = self._stamp
            if _kind_of(manifest).namespaced:
                manifest["metadata"].setdefault("namespace", "default")
            manifest.setdefault("status", {})
            self.objects[manifest["metadata"]["name"]] = manifest
            self._show(manifest)
        return self

    def change(self, name, **parts):
        for part, fields in parts.items():
            self.objects[name].setdefault(part, {}).update(fields)
        return self._show(self.objects[name])

    def bind(self, node, *names):
        for name in names:
            status = {"phase": "Running", "conditions": [self._condition("PodScheduled")]}
            self.change(name, spec={"nodeName": node}, status=status)
        return self

    def finish(self, *names, phase="Succeeded"):
        container = {"name": "main", "state": {"terminated": {"finishedAt": self._stamp}}}
        for name in names:
            self.change(name, status={"phase": phase, "containerStatuses": [container]})
        return self

    def evict(self, name, reason="PreemptionByScheduler"):
        conditions = [
            *self.objects[name]["status"].get("conditions", []),
            self._condition("DisruptionTarget", reason),
        ]
        return self.change(
            name, metadata={"deletionTimestamp": self._stamp}, status={"conditions": conditions}
        )

    def delete(self, *names):
        for manifest in map(self.objects.pop, names):
            self._tell(_kind_of(manifest), Deleted(_kind_of(manifest).type, _decoded(manifest).key))
        return self

    def kill(self):
        """The cluster goes on with no recorder."""
        self.save()
        self._is_watching = False
        return self

    def resume(self):
        self.recorder, self._is_watching = Recorder(Names()), True
        with Appender(self.path) as file:
            for line in file.reader.lines():
                self.recorder.recall(line)
        since = self.recorder.written
        for kind in _KINDS:
            found = [_decoded(each) for _, each in sorted(self.objects.items()) if _kind_of(each) is kind]
            for change in (*map(Updated, found), Listed(kind.type, {each.key for each in found})):
                self._tell(kind, change, late=True)
        self.recorder.note_gap(since, EPOCH + self.now, "the recorder was stopped")
        return self

    def save(self):
        self.recorder.note(lines.Alive(EPOCH + self.now))
        with Appender(self.path) as file:
            file.write(self.recorder.drain())
        return self.path

    @property
    def _stamp(self):
        return datetime.fromtimestamp(int(EPOCH + self.now), UTC).isoformat()

    def _condition(self, kind, reason=""):
        return {"type": kind, "status": "True", "reason": reason, "lastTransitionTime": self._stamp}

    def _show(self, manifest):
        return self._tell(_kind_of(manifest), Updated(_decoded(manifest)))

    def _tell(self, kind, change, late=False):
        if self._is_watching:
            self.recorder.take(kind, change, EPOCH + self.now, late)
        return self
