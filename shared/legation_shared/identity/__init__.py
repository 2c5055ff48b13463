"""Who is who: names, certificates and homes."""
