"""`legation demo`: three sites with handwritten digits."""
