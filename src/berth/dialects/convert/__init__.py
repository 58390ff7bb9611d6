"""Turns other schedulers' queue objects into a queue file."""
