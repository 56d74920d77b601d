"""The pictures that a conversion runs on: which ones, and a cache of their decoded frames."""
