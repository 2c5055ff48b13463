"""Descriptors for the files that sites already have."""
