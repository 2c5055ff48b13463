"""Reviews experiments, and runs them in workers."""
