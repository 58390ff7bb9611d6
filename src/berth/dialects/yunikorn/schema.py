"""The fields of `queues.yaml`. Every scalar is read as the text that was typed."""

from msgspec import field

from berth.model.base import Setting

Text = dict[str, str]


class Resources(Setting):
    guaranteed: Text = {}
    max: Text = {}


class ChildTemplate(Setting):
    maxapplications: str = ""
    properties: Text = {}
    resources: Resources = Resources()


class Limit(Setting):
    description: str = field(default="", name="limit")
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    maxresources: Text = {}
    maxapplications: str = ""


class Queue(Setting):
    name: str = ""
    parent: str = ""
    resources: Resources = Resources()
    maxapplications: str = ""
    properties: Text = {}
    adminacl: str = ""
    submitacl: str = ""
    childtemplate: ChildTemplate = ChildTemplate()
    queues: tuple["Queue", ...] = ()
    limits: tuple[Limit, ...] = ()


class Filter(Setting):
    type: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Rule(Setting):
    name: str = ""
    create: str = ""
    filter: Filter = Filter()
    parent: "Rule | None" = None
    value: str = ""


class Preemption(Setting):
    enabled: str = ""
    quotapreemptionenabled: str = ""


class NodeSortPolicy(Setting):
    type: str = ""
    resourceweights: Text = {}


class Resolver(Setting):
    type: str = ""


class Partition(Setting):
    name: str = ""
    queues: tuple[Queue, ...] = ()
    placementrules: tuple[Rule, ...] = ()
    limits: tuple[Limit, ...] = ()
    preemption: Preemption = Preemption()
    nodesortpolicy: NodeSortPolicy = NodeSortPolicy()
    usergroupresolver: Resolver = Resolver()


class File(Setting):
    partitions: tuple[Partition, ...] = ()
    checksum: str = ""
