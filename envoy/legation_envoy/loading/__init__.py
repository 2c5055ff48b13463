"""Loads a site's descriptor, and reads its samples."""
