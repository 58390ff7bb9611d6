"""`queues.yaml`, from a file or a ConfigMap, into Berth's own queues."""

import base64
import gzip
import io
import math
import zlib
from dataclasses import replace
from pathlib import Path

import msgspec

from berth.dialects.yunikorn import schema, values
from berth.dialects.yunikorn.rules import check_fixed, idle_tags, read_rule
from berth.dialects.yunikorn.tree import Tree
from berth.dialects.yunikorn.values import VCORE
from berth.model.api import ConfigMap
from berth.model.base import InputError, at
from berth.model.documents import Document, convert_strictly, holdings, read_file, read_stream
from berth.model.queues import ROOT, NodeSort, QueueConfig, Rule, Source
from berth.model.resources import CPU, MEMORY
from berth.quota import stored_queues

MAX_BYTES = 16 << 20
_POLICY_GROUP = "service.policyGroup"
_QUEUE_FOR_EACH_NAMESPACE = schema.Partition(
    queues=(schema.Queue(ROOT, submitacl="*"),),
    placementrules=(schema.Rule("tag", "true", value="namespace"),),
)


def load_queues(path: Path) -> QueueConfig:
    """The file may also be the manifest of a ConfigMap."""
    documents = read_file(path, MAX_BYTES, as_text=True)
    kind = documents[0].decode(dict[str, object]).get("kind") if len(documents) == 1 else None
    if kind is None:
        return _from_documents(documents, str(path))
    if kind != "ConfigMap":
        raise InputError(f"{path}: is a {str(kind)[:100]}, and neither a queue file nor a ConfigMap with one")
    found = documents[0].decode(ConfigMap)
    key, inner = queue_documents(found, str(path))
    if inner is None and (held := holdings(found.data)):
        raise InputError(f"{path}: is a ConfigMap{held}, and has no key {key}")
    return queues_in(found, str(path))


def queue_documents(found: ConfigMap, place: str) -> tuple[str, list[Document] | None]:
    """The key of the queue file in a ConfigMap, and what the file holds if there is one."""
    key = f"{found.data.get(_POLICY_GROUP, 'queues')}.yaml"
    packed, name = found.binary_data.get(f"{key}.gz"), f"{place}: {key}"
    if packed is None and key not in found.data:
        return key, None
    try:
        stream = io.BytesIO(found.data[key].encode() if packed is None else base64.b64decode(packed))
        unpacked = stream if packed is None else gzip.GzipFile(fileobj=stream)
        return key, read_stream(name, unpacked, MAX_BYTES, as_text=True)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{name}.gz: cannot be unpacked: {error}") from None


def queues_in(found: ConfigMap, place: str) -> QueueConfig:
    key, documents = queue_documents(found, place)
    if documents is None:
        config = _from_partition(_QUEUE_FOR_EACH_NAMESPACE)
    else:
        config = _from_documents(documents, f"{place}: {key}")
    others = sorted({*found.data, *found.binary_data} - {key, f"{key}.gz", _POLICY_GROUP})
    return replace(
        config, no_effect=(*config.no_effect, *[f"{each} (only {key} is read)" for each in others])
    )


def last_good_queues(history: ConfigMap, source: str) -> QueueConfig:
    """From the ConfigMap of the history. `source` is the key of the one that they must have come from."""
    if (text := history.binary_data.get(stored_queues.KEY)) is None:
        raise InputError("none has been stored")
    if (stored := stored_queues.decode(text)).source != source:
        raise InputError(f"the one that is stored came from ConfigMap {stored.source}")
    documents = read_stream(stored_queues.KEY, io.BytesIO(stored.file.encode()), MAX_BYTES, as_text=True)
    return _from_documents(documents, stored_queues.KEY)


def _from_documents(documents: list[Document], name: str) -> QueueConfig:
    with at(name):
        if len(documents) != 1:
            raise InputError(f"expected one document with `partitions`, found {len(documents)}")
        partitions = convert_strictly(documents[0].plain(), schema.File).partitions
        used = [each for each in partitions if each.name.lower() in ("", "default")]
        if len(used) != 1:
            raise InputError(f"partitions: expected one named default, found {len(used)}")
        config = _from_partition(used[0])
    idle = [f"partition {each.name!r} (only default is used)" for each in partitions if each is not used[0]]
    return replace(config, no_effect=(*config.no_effect, *idle))


def _from_partition(partition: schema.Partition) -> QueueConfig:
    tree, rules = Tree(_root(partition)), list[Rule]()
    for index, given in enumerate(partition.placementrules):
        with at(f"placementrules[{index}]"):
            rules.append(read_rule(given))
            check_fixed(rules[-1], tree.queues)
        tree.no_effect += [f"placementrules[{index}]: {each}" for each in idle_tags(given)]
    with at("preemption"):
        preemption = values.flag(partition.preemption.enabled, default=True)
        quota_preemption = values.flag(partition.preemption.quotapreemptionenabled)
    delays = any(
        e.policy.over_max_delay or e.template.leaf_policy.over_max_delay for e in tree.queues.values()
    )
    if quota_preemption and not delays:
        tree.no_effect.append("quotapreemptionenabled (no queue has a quota.preemption.delay above 0)")
    elif quota_preemption and not preemption:
        tree.no_effect.append("quotapreemptionenabled (the partition's preemption is not enabled)")
    elif delays and not quota_preemption:
        tree.no_effect.append("quota.preemption.delay (the partition's quotapreemptionenabled is not true)")
    if partition.usergroupresolver.type:
        tree.no_effect.append("usergroupresolver (groups come from the pod's annotation alone)")
    with at("nodesortpolicy"):
        node_sort = _node_sort(partition.nodesortpolicy)
    return QueueConfig(
        queues=tree.queues,
        rules=tuple(rules or [Rule(Source.POD)]),
        preemption=preemption,
        quota_preemption=quota_preemption and delays and preemption,
        node_sort=node_sort,
        aliases={CPU: VCORE},
        no_effect=tuple(tree.no_effect),
        file=msgspec.json.encode(schema.File((partition,))).decode(),
    )


def _root(partition: schema.Partition) -> schema.Queue:
    if not partition.queues:
        raise InputError("queues: the partition has none")
    given = len(partition.queues) == 1 and partition.queues[0].name.lower() == ROOT
    root = partition.queues[0] if given else schema.Queue(ROOT, queues=partition.queues)
    if partition.limits and root.limits and partition.limits != root.limits:
        raise InputError("limits: the partition's and the root queue's must be the same")
    return msgspec.structs.replace(root, limits=root.limits or partition.limits)


def _node_sort(given: schema.NodeSortPolicy) -> NodeSort | None:
    packs, weights = values.choice(given.type, ("fair", "binpacking")) == "binpacking", {}
    for name, text in given.resourceweights.items():
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise InputError(f"resourceweights: {name}: {text!r} is not a number of 0 or more")
        weights[CPU if name == VCORE else name] = weight
    return NodeSort(packs, tuple((weights or {CPU: 1.0, MEMORY: 1.0}).items())) if packs or weights else None
