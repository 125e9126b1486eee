"""From logs to acknowledged spans."""
