"""Losses, and the label assignment that decides which prediction learns which object."""
