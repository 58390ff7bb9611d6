"""Berth, kube-scheduler and a blind binder, in turn, through a real API server. Linux only."""
