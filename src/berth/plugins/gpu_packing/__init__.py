"""Ranks nodes and devices by the GPU capacity that a pod would leave usable."""
