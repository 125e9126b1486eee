"""Serve running turns: the loop, the snapshot, transitions, catching up and rebuilds."""
