"""Gangs: sets of pods that are placed whole or not at all."""
