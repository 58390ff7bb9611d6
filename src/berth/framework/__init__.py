"""What a plugin is, and how its verdicts are expressed."""
