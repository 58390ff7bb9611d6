import sys
from collections import Counter

from tests.chaos.run import run_seed

total = Counter()
for seed in map(int, sys.argv[1:] or ["1"]):
    total += run_seed(seed, rounds=100, strict=True)
    print(f"seed {seed} holds", flush=True)
for fault, count in sorted(total.items()):
    print(f"{count:6,}  {fault}")
