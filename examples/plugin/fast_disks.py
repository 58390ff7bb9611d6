import numpy as np

from berth.extension import Nodes, Plugin, Pod


class FastDisks(Plugin):
    """Databases need a fast disk. Other pods leave those nodes free while they can."""

    reason = "node(s) had no fast disk"

    def is_fast(self, nodes: Nodes):
        return np.isin(nodes.label("disk"), self.args.get("disks", ["nvme"]))

    def filter(self, pod: Pod, nodes: Nodes):
        return self.is_fast(nodes) if pod.labels.get("tier") == "database" else True

    def score(self, pod: Pod, nodes: Nodes):
        return np.where(self.is_fast(nodes), 0, 100)
