"""Keeps a task away from the network, other processes and the site's files, and caps what it uses."""
