"""The formats that must be asked for."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Formats:
    infer_gangs: bool = False
    #: The objects that are the quota queues, if a queue file is not.
    queues_from: Literal["", "volcano", "elastic-quota"] = ""
    #: Berth writes what Volcano's controller waits for.
    volcano_status: bool = False
    #: Objects come from watches, so a pod may be seen before the parent that made it.
    is_watching: bool = False

    @property
    def follows_all_finished_pods(self) -> bool:
        return self.infer_gangs or self.volcano_status


DEFAULT_FORMATS = Formats()
