"""A user's connections to the director and to the sites."""
