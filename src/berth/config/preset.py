"""Named policies, and what a policy does to the profiles."""

from dataclasses import replace

from berth.config.settings import Settings
from berth.framework.policy import Policy

PRESETS = {
    "gpu": Policy(packing=True, backfill=True, moves=True, device_preemption=True, reclaim_straddling=True),
}


def with_policy(settings: Settings, policy: Policy) -> Settings:
    """`settings` are as they were loaded, with no policy yet."""
    return replace(settings, policy=policy)
