"""Turns a researcher's functions into source that a site can read and run."""
