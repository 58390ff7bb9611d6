"""The kinds that make pods, each with what its controller would make of it."""
