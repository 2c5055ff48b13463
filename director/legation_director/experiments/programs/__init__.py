"""What the director asks of sites in a round, and what it makes of their answers. No I/O and no clock."""
