"""Speed, as ratios from one run. Run each with `python -m benchmarks.NAME` from the project's root."""
