"""Necks, which turn a backbone's feature maps into those that a head reads."""
