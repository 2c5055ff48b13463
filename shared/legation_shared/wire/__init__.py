"""Bytes and calls between processes."""
