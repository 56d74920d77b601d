"""Filling the draft of a bundle, and publishing it."""
