"""The heads that a family of detectors shares, each with its anchors and its loss."""
