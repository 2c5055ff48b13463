"""Datasets and streams that only a user's own process builds."""
