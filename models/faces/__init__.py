"""Training MTCNN."""
