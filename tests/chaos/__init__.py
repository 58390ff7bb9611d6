"""A seeded mixed workload on a real control plane, with faults. Run it with `make chaos`."""
