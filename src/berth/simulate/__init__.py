"""Runs the core on manifests, playing the parts of the API server and the controllers."""
