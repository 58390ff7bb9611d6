"""One module for each kube-scheduler plugin, with its filter, its score and its wake-up hints."""
