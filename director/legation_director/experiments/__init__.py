"""Rounds, strategies and their store."""
