"""`berth ui`: a picture of the cluster, the views of it, and their server."""
