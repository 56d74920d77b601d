"""Detectors that are programs on the host. Each module has a `PROGRAM`, and is imported when a bundle names it."""
