"""Asks Cluster Autoscaler for all of a waiting gang's nodes at once."""
