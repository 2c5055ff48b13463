"""Descriptors, samples and how samples become batches."""
