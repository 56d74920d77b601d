"""What runs a build: its memory, the object cache, and the threads that share a frame."""
