"""KubeSchedulerConfiguration, version v1, field for field."""

from typing import Annotated, Literal

from msgspec import Meta, field

from berth.model.base import Setting

API_VERSION, KIND = "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"

Percentage = Annotated[int, Meta(ge=0, le=100)]
Positive = Annotated[int, Meta(gt=0, lt=2**31)]


class PluginReference(Setting):
    name: str
    #: 0 means 1.
    weight: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class PluginSet(Setting):
    enabled: tuple[PluginReference, ...] = ()
    disabled: tuple[PluginReference, ...] = ()

    def disables(self, name: str) -> bool:
        return any(each.name in (name, "*") for each in self.disabled)


Point = Literal[
    "multiPoint",
    "preEnqueue",
    "queueSort",
    "preFilter",
    "filter",
    "postFilter",
    "preScore",
    "score",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
    "placementGenerate",
    "placementScore",
    "podGroupPostFilter",
]


class PluginConfig(Setting):
    name: str
    #: Decoded once the plugin is known.
    args: dict[str, object] = {}


class ProfileConfig(Setting):
    scheduler_name: str = ""
    percentage_of_nodes_to_score: Percentage | None = None
    #: By extension point.
    plugins: dict[str, object] = {}
    plugin_config: tuple[PluginConfig, ...] = ()


class LeaderElection(Setting):
    leader_elect: bool | None = None
    lease_duration: str | None = None
    renew_deadline: str | None = None
    retry_period: str | None = None
    resource_lock: str | None = None
    resource_name: str | None = None
    resource_namespace: str | None = None


class ClientConnection(Setting):
    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    #: 0 means the default, and less than 0 no limit.
    qps: float = 0
    burst: Annotated[int, Meta(ge=0)] = 0


class ExtenderTls(Setting):
    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: bytes = b""
    key_data: bytes = b""
    ca_data: bytes = b""


class ManagedResource(Setting):
    name: str
    ignored_by_scheduler: bool = False


class ExtenderConfig(Setting):
    url_prefix: str
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    weight: int = 0
    bind_verb: str = ""
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: ExtenderTls = ExtenderTls()
    http_timeout: str = ""
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False


class Configuration(Setting):
    api_version: str = API_VERSION
    kind: str = KIND
    parallelism: Positive | None = None
    leader_election: LeaderElection = LeaderElection()
    client_connection: ClientConnection = ClientConnection()
    enable_profiling: bool | None = None
    enable_contention_profiling: bool | None = None
    percentage_of_nodes_to_score: Percentage | None = None
    pod_initial_backoff_seconds: Positive = 1
    pod_max_backoff_seconds: Positive = 10
    profiles: tuple[ProfileConfig, ...] = ()
    extenders: tuple[ExtenderConfig, ...] = ()
    delay_cache_until_active: bool = False
