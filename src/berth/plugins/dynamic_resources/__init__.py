"""Allocates devices to the claims of a pod, and to its extended resources."""
