"""Gangs: who belongs to them, and what they ask of the cycle."""
