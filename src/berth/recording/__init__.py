"""Records a cluster in a file, and replays the file."""
