"""Berth, a Kubernetes scheduler. Its interface is the `berth` command; these modules are internal."""

__version__ = "0.1.0"
