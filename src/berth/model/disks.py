"""The in-tree disk types, which a pod or a volume names directly, and the CSI drivers that replaced them."""

from msgspec import field

from berth.model.base import Value, Wire


class InTreePlugin(Value):
    name: str
    driver: str
    #: The node label by which the driver knows zones.
    zone_key: str = ""


_EBS = InTreePlugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone")
_GCE = InTreePlugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone")
_AZURE = InTreePlugin("kubernetes.io/azure-disk", "disk.csi.azure.com")
_CINDER = InTreePlugin(
    "kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"
)
PORTWORX = InTreePlugin("kubernetes.io/portworx-volume", "pxd.portworx.com")
IN_TREE_PLUGINS = {plugin.name: plugin for plugin in (_EBS, _GCE, _AZURE, _CINDER, PORTWORX)}


class MigratedDisk(Value):
    plugin: InTreePlugin
    handle: str


class DiskUse(Value):
    """Two pods on a node may use one disk only if both uses are shareable."""

    disk: tuple[str, ...]
    shareable: bool


class _Source(Wire):
    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class DiskSources(Wire):
    aws_elastic_block_store: _Source | None = None
    gce_persistent_disk: _Source | None = None
    azure_disk: _Source | None = None
    cinder: _Source | None = None
    portworx_volume: _Source | None = None
    iscsi: _Source | None = None
    rbd: _Source | None = None

    @property
    def migrated(self) -> MigratedDisk | None:
        if source := self.aws_elastic_block_store:
            return MigratedDisk(_EBS, source.volume_id.rpartition("/")[2])
        if source := self.gce_persistent_disk:
            return MigratedDisk(_GCE, source.pd_name)
        if source := self.azure_disk:
            return MigratedDisk(_AZURE, source.disk_uri)
        if source := self.cinder:
            return MigratedDisk(_CINDER, source.volume_id)
        return MigratedDisk(PORTWORX, self.portworx_volume.volume_id) if self.portworx_volume else None

    @property
    def uses(self) -> list[DiskUse]:
        if source := self.aws_elastic_block_store:
            return [DiskUse(("ebs", source.volume_id), shareable=False)]
        if source := self.gce_persistent_disk:
            return [DiskUse(("gce", source.pd_name), source.read_only)]
        if source := self.iscsi:
            return [DiskUse(("iscsi", source.iqn), source.read_only)]
        if source := self.rbd:
            return [
                DiskUse(("rbd", each, source.pool, source.image), source.read_only)
                for each in source.monitors
            ]
        return []
