"""Text: JSON Lines, and plain text."""
