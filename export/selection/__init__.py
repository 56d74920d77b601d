"""Deciding which of a target's candidates become variants of the bundle, and explaining those that do not."""
