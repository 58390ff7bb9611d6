"""Scheduling within quota queues: their order, waiting for quota, and taking back."""
