"""Runs the core against an API server."""
