"""Whether an engine matches its reference: the measures, their confidence bounds, and the limits."""
