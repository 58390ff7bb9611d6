"""Where pods can go, and why they cannot."""
