"""Prices, and sums over stored turns."""
