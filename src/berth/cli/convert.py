"""`berth queues --convert`: Kueue's, KAI's or Volcano's queue objects as a queue file."""

import argparse
import sys
from collections.abc import Iterable, Iterator

import msgspec
import yaml

from berth.cli import inputs
from berth.cli.terminal import note
from berth.dialects.convert import kai, kueue, volcano
from berth.dialects.convert.draft import Draft
from berth.dialects.volcano.objects import QUEUES, Queue
from berth.dialects.yunikorn.config import queues_in
from berth.model.api import ConfigMap
from berth.model.base import ApiObject, InputError, Wire
from berth.model.documents import Document
from berth.model.kinds import NO_RIGHTS
from berth.model.words import listed

_KINDS = (QUEUES, kai.QUEUES, *kueue.KINDS)
_TYPES = {(each.api_version, kind.name): kind.type for kind in _KINDS for each in kind.versions}


class _Header(Wire):
    api_version: str = ""
    kind: str = ""
    items: list[msgspec.Raw] = []


def execute(args: argparse.Namespace) -> int:
    objects = list(_in_files(inputs.documents_in(args.filename)) if args.filename else _in_cluster(args))
    draft = _draft_of(objects)
    text = yaml.safe_dump(draft.document(), sort_keys=False)
    queues_in(ConfigMap(data={"queues.yaml": text}), "the objects do not make a valid queue file")
    sys.stdout.write(text)
    for loss in draft.losses:
        note(f"not carried over: {loss}")
    return 0


def _draft_of(objects: list[ApiObject]) -> Draft:
    volcanos = [each for each in objects if isinstance(each, Queue)]
    kais = [each for each in objects if isinstance(each, kai.Queue)]
    kueues = [each for each in objects if isinstance(each, kueue.ClusterQueue)]
    whose = [name for name, some in (("Volcano's", volcanos), ("KAI's", kais), ("Kueue's", kueues)) if some]
    if not whose:
        raise InputError("--convert: there is no Queue of Volcano's or KAI's, and no ClusterQueue of Kueue's")
    if len(whose) > 1:
        raise InputError(f"--convert: there are {listed(whose)} queues; give those of one with -f")
    return volcano.draft_of(volcanos) if volcanos else kai.draft_of(kais) if kais else kueue.draft_of(objects)


def _in_files(documents: Iterable[Document]) -> Iterator[ApiObject]:
    seen: dict[tuple[type[ApiObject], str], ApiObject] = {}
    for document, version, name in (each for given in documents for each in _unlisted(given)):
        if kind := _TYPES.get((version, name)):
            found = document.decode(kind)
            if not found.metadata.name:
                raise InputError(f"{document.place}: {name}: metadata.name is required")
            if kind is not kueue.LocalQueue:
                found = msgspec.structs.replace(
                    found, metadata=msgspec.structs.replace(found.metadata, namespace="")
                )
            if seen.setdefault((kind, found.key), found) != found:
                raise InputError(f"{document.place}: {name} {found.key} is defined twice")
        elif any(version.partition("/")[0] == each.partition("/")[0] for each, _ in _TYPES):
            note(f"not carried over: {document.place}: {name} of {version}")
    yield from seen.values()


def _unlisted(document: Document) -> Iterator[tuple[Document, str, str]]:
    """With the API version and kind of each. The API server's own lists name them once, for all items."""
    header = (
        _Header(items=document.decode(list[msgspec.Raw])) if document.is_array else document.decode(_Header)
    )
    if not header.items:
        yield document, header.api_version, header.kind
    for index, raw in enumerate(header.items):
        item = Document(f"{document.place}: items[{index}]", raw)
        own = item.decode(_Header)
        yield item, own.api_version or header.api_version, own.kind or header.kind.removesuffix("List")


def _in_cluster(args: argparse.Namespace) -> list[ApiObject]:
    # Imported here, so that files are read without the network stack.
    from berth.live.client.kubeconfig import find_target
    from berth.live.client.snapshot import read_cluster

    snapshot = read_cluster(find_target(args.kubeconfig, "", args.context), _KINDS)
    for kind, why in snapshot.unreadable.items():
        if why.startswith(NO_RIGHTS):
            raise InputError(f"--convert: this user may not list {kind.plural} in {kind.api_version}")
    return snapshot.objects
