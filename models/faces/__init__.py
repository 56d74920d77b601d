"""MTCNN's three networks, and their training."""
