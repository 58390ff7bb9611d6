"""The core's side of HTTP extenders."""
