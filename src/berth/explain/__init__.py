"""Why a pod waits, and what would get it a node."""
