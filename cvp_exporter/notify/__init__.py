"""Announce transitions."""
