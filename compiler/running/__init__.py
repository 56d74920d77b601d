"""What runs a build: its memory, the cache, and the threads that share a frame."""
