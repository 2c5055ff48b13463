"""The pages for a site's operator and for researchers. They call what the commands call, and decide nothing."""
