"""From a user's model file to the reference: its network in FP32, with a spec."""
