"""The HTTPS endpoint, and what it serves."""
