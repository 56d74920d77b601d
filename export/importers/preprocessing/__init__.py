"""Working out how a model wants its input, where neither the user nor the file says."""
