"""Pictures, with labels or without, read from any format into one `Dataset`."""
