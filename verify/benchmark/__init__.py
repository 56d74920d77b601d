"""Timing engines on this device, from a decoded frame to boxes."""
