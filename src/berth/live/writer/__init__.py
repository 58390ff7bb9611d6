"""Carries out the core's actions."""
