"""The cluster as the scheduler sees it: node columns, pod indexes, holds and trials."""
