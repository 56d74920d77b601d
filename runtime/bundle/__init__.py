"""The bundle on disk: its manifest, each device's verdicts, and which of its variants a device may run."""
