"""Host programs that need no network: cascades, HOG and deformable part models."""
