"""YuniKorn's queue file, and its labels and annotations."""
