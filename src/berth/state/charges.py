"""How the cluster tells the quota ledger what pods take, inside trials too."""

from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Protocol

from berth.model.pod import Pod


class Charge(IntEnum):
    PLACED = auto()
    #: Nominated to a node.
    HELD = auto()
    #: Placed, but terminating or chosen as a victim.
    LEAVING = auto()


class QuotaBook(Protocol):
    def charge(self, pod: Pod, charge: Charge, sign: int) -> None:
        """To charge twice, or to take back what was not charged, changes nothing."""

    def reprice(self, uids: Iterable[str]) -> None:
        """For pods whose node has other labels, or whose claims have other devices."""

    def reprice_all(self) -> None:
        """For when a DeviceClass has changed."""

    def leaf_of(self, pod: Pod) -> object:
        """None for a pod that is in no queue."""
