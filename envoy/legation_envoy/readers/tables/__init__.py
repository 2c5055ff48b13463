"""Tables. Only `reader`, `dictionary` and `sources` can be imported without the extra."""
