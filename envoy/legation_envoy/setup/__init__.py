"""Prepares and checks a site's config."""
