"""Building what may ship for one target: the model in each precision and at each input shape."""
