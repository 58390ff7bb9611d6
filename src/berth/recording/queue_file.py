"""A queue file in a recording: a ConfigMap that holds nothing else, with the file as JSON."""

from pathlib import Path

from berth.dialects.yunikorn.config import MAX_BYTES, queue_documents
from berth.model.api import ConfigMap
from berth.model.base import InputError, Metadata
from berth.model.documents import Document, read_file

KEY = "queues.yaml"


def kept_of_queue_file(given: ConfigMap) -> ConfigMap:
    """YuniKorn's other settings may hold passwords. A file that cannot be read is kept as an empty one."""
    try:
        documents = queue_documents(given, given.key)[1]
    except InputError:
        documents = []
    name = Metadata(name=given.metadata.name, namespace=given.metadata.namespace)
    return ConfigMap(name, {} if documents is None else _data(documents))


def queue_file_at(path: Path) -> ConfigMap:
    """For one that `load_queues` takes."""
    documents = read_file(path, MAX_BYTES, as_text=True)
    given = documents[0].decode(ConfigMap) if documents[0].decode(dict[str, object]).get("kind") else None
    data = kept_of_queue_file(given).data if given else _data(documents)
    return ConfigMap(Metadata(name="queues", namespace="default"), data)


def _data(documents: list[Document]) -> dict[str, str]:
    return {KEY: "\n".join(bytes(each.json).decode() for each in documents)}
