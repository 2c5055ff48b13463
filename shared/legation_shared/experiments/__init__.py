"""What researcher, director and site must agree on to run an experiment."""
