"""Other schedulers' formats, read into Berth's own types."""
