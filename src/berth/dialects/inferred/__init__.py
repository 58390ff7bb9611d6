"""Gangs that have no PodGroup, inferred from operators' labels and their pods' parents."""
