"""Replaces names, word by word, so that whatever matched or sorted one way before does so afterwards."""

import hmac
import re
import secrets
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from berth.model import api, devices, storage
from berth.model.base import ApiObject, InputError, Wire
from berth.model.kinds import Kind
from berth.recording.files import private

T = TypeVar("T", bound=ApiObject)

#: Words that mean something to Kubernetes, to an operator or in a queue file.
_VOCABULARY = frozenset(
    {
        "chief", "default", "dot", "driver", "false", "fixed", "hard", "head", "kube", "latest", "launcher",
        "master", "mpi", "namespace", "nobody", "operator", "parentqueue", "provided", "root", "soft",
        "system", "tag", "true", "user", "worker",
    }
)  # fmt: skip
#: Fields that hold enumerations, keys of labels, random IDs or times, or that describe hardware.
_KEPT_FIELDS = re.compile(
    r"uid|shareID|apiVersion|apiGroup|kind|resource|type|status|state|phase|operator|effect|action|protocol"
    r"|whenUnsatisfiable|schedulerName|key|\w+Keys?|\w*[pP]olicy|\w*[mM]odes?|\w*Timestamp|\w*Time"
    r"|declaredFeatures|bindMountOptions|binding\w*Conditions|properties"
    r"|drivers?|provisioner|attacher|deviceClassName|extendedResourceName|attributes|\w+Attribute|cel"
)
#: Maps whose keys are the user's, and so tell nothing of their values.
_LABELS = ("labels", "matchLabels", "nodeSelector", "selector")
#: Maps whose keys are the names of roles.
_BY_ROLE = ("minTaskMember", "ReplicaSpecs", "replicaStatuses")
_KEPT_ANNOTATIONS = re.compile(r".*(topology|index-label|schedulingPolicyParameters|migrated-plugins).*")
_KEPT_NAMES = (devices.DeviceClass, storage.CSIDriver)
_NUMBER = r"[0-9]+(\.[0-9]+)?"
_MEASURE = re.compile(rf"[+-]?{_NUMBER}([numk%]|[KMGTPE]i?|e[0-9]{{1,2}})?|({_NUMBER}([hm]|m?s))+|0\.0\.0\.0")
# An IP address is one word, since its small numbers would otherwise stay.
_WORD = re.compile(r"[0-9]{1,3}(?:[.-][0-9]{1,3}){3}(?![^\W_])|[^\W_]+")
_WORD_OF_PATTERN = re.compile(r"\\.|\[[^\]]*\]|\{[^}]*\}|(?P<word>[^\W_]+)")
_LETTERS, _MAX_ORDERED = 8, 200_000


class Names:
    """Leaves every name as it is."""

    #: Tells one key from another, and gives nothing of it away.
    digest = ""

    def of(self, given: T) -> T:
        return given

    def text(self, text: str) -> str:
        return text

    def key(self, kind: Kind, key: str) -> str:
        return key if kind.type in _KEPT_NAMES else "/".join(map(self.text, key.split("/")))

    def reason(self, reason: str) -> str:
        """Of a condition. One that is not a single word, as the API's conventions ask, may name something."""
        return reason if reason.isalpha() else self.text(reason)


class _Replacing(Names):
    def __init__(self, replaced: Callable[[str], str]) -> None:
        """`replaced` is given each word in lower case, since queues' names ignore case."""
        self._replaced = replaced

    def of(self, given: T) -> T:
        tree = msgspec.to_builtins(given)
        changed = msgspec.convert(self._walk(tree), type(given))
        if isinstance(given, api.Pod):
            return changed
        name = (given if isinstance(given, _KEPT_NAMES) else changed).metadata.name
        # Only pods go by their UIDs, and that of kube-system is widely used as the cluster's.
        return replace(changed, metadata=replace(changed.metadata, name=name, uid=""))

    def text(self, text: str) -> str:
        return text if _MEASURE.fullmatch(text) else _WORD.sub(self._word, text)

    def _word(self, found: re.Match[str]) -> str:
        word = found[0]
        if word.lower() in _VOCABULARY or (word.isdecimal() and len(word) <= 4):
            return word
        new = self._replaced(word.lower())
        return new if word == word.lower() else new.upper() if word.isupper() else new.capitalize()

    def _walk(self, tree: object, field: str = "") -> object:
        """Any text is replaced unless its field is known to hold no name."""
        if isinstance(tree, str) and field == "pattern":
            return _WORD_OF_PATTERN.sub(lambda each: self._word(each) if each["word"] else each[0], tree)
        if isinstance(tree, str):
            return self.text(tree)
        if isinstance(tree, list | tuple):
            return [self._walk(each, field) for each in tree]
        if not isinstance(tree, dict):
            return tree
        return {self._map_key(field, key): self._value(field, key, value) for key, value in tree.items()}

    def _value(self, field: str, key: str, value: object) -> object:
        if field in ("annotations", "data") and isinstance(value, str):
            return value if _KEPT_ANNOTATIONS.fullmatch(key) else self._document(value)
        is_label = field in _LABELS and isinstance(value, str)
        is_object = isinstance(value, dict) and key not in ("attributes", "cel", "properties")
        return (
            value if _KEPT_FIELDS.fullmatch(key) and not (is_label or is_object) else self._walk(value, key)
        )

    def _document(self, text: str) -> str:
        with suppress(msgspec.DecodeError, RecursionError):
            if text.lstrip().startswith(("{", "[")):
                return msgspec.json.encode(self._walk(msgspec.json.decode(text))).decode()
        return self.text(text)

    def _map_key(self, field: str, key: str) -> str:
        """A quota's key may end in a label's value: RESOURCE@LABEL=VALUE."""
        if field.endswith(_BY_ROLE):
            return self.text(key)
        start, equals, value = key.partition("=")
        return start + equals + self.text(value) if equals else key


class _Key(Wire):
    version: int
    secret: bytes
    #: Sorted. These keep their order, and any other word keeps its place among them.
    words: list[str]


class Pseudonyms(_Replacing):
    """A word's new name is a number in base 36 that lies between those of its neighbours."""

    def __init__(self, key: _Key) -> None:
        super().__init__(lru_cache(maxsize=1 << 14)(self._pseudonym))
        self.digest = hmac.digest(key.secret, b"", "sha256")[:8].hex()
        self._key = key
        self._words, self._numbers = list[str](), list[int]()
        # Numbers stay as they are, so a word that sorts after them must go on doing so.
        fixed = {word: _number(word) for word in ("", "a", *sorted(_VOCABULARY))} | {
            "\U0010ffff": 36**_LETTERS
        }
        for (low, start), (high, end) in pairwise(fixed.items()):
            between = key.words[bisect_left(key.words, low) : bisect_left(key.words, high)]
            self._words += [low, *between]
            self._numbers += [
                start + (end - start) * n // (len(between) + 1) for n in range(len(between) + 1)
            ]
        self._numbers.append(36**_LETTERS)

    @classmethod
    def for_cluster(cls, objects: Iterable[ApiObject]) -> Self:
        """With a new key."""
        words: set[str] = set()

        def noted(word: str) -> str:
            if len(words) < _MAX_ORDERED:
                words.add(word)
            return word

        collector = _Replacing(noted)
        for each in objects:
            collector.of(each)
            if len(words) == _MAX_ORDERED:
                break
        return cls(_Key(1, secrets.token_bytes(32), sorted(words)))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            key = msgspec.json.decode(path.read_bytes(), type=_Key)
        except (OSError, msgspec.DecodeError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"{path}: {why}; an anonymized recording cannot go on without it") from None
        if key.version != 1:
            raise InputError(f"{path}: has format version {key.version}, and this Berth reads only 1")
        return cls(key)

    def save(self, path: Path) -> None:
        try:
            with open(path, "xb", opener=private) as stream:
                stream.write(msgspec.json.encode(self._key))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    def _pseudonym(self, word: str) -> str:
        position = bisect_left(self._words, word)
        number = self._numbers[position]
        if self._words[position : position + 1] != [word]:
            room = number - self._numbers[position - 1]
            number -= 1 + int.from_bytes(hmac.digest(self._key.secret, word.encode(), "sha256")) % max(
                room - 1, 1
            )
        return np.base_repr(number, 36).lower().rjust(_LETTERS, "0")


def _number(word: str) -> int:
    return int(word[:_LETTERS].ljust(_LETTERS, "0"), 36)
