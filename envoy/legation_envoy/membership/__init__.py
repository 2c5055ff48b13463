"""A site's identity, and its link to the director."""
