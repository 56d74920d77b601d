"""Converting detectors that a program on the host runs."""
