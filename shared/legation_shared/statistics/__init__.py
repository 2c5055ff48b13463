"""Questions about the sites' tables, as all parties know them."""
