"""Answers questions about a table, under the site's rules. Only `consultation` and `history` do I/O."""
