"""Decides who may do what, and what may leave."""
