"""Submits experiments and calls, and follows them."""
