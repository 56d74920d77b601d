"""What detectors are built from: the backbone interface, box overlaps, layers, necks, heads and losses."""
