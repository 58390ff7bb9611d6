"""Volcano's PodGroups, HyperNodes and Queues, and what its controller waits for."""
