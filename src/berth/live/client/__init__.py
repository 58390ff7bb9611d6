"""Reaches the API server: credentials, requests, lists and watches."""
