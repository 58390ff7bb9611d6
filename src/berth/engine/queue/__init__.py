"""All waiting: order, backoff, parking, wake-ups and the sweep."""
