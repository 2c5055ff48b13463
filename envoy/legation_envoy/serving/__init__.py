"""Gives rows to users' streams and to workers."""
