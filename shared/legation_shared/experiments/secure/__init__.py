"""Sums over sites of which the director learns only the total. `masks` is the protocol; the rest is encoding."""
