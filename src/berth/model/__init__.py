"""Kubernetes objects as typed values: what scheduling reads of them, and nothing else."""
