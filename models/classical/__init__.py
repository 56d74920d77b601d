"""Training for the detectors that have no network: HOG, deformable part models, and the hand detector."""
