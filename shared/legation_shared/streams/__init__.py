"""Datasets and the streams of batches over them."""
