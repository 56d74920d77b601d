"""The reference's detections, and the pictures that a bundle may embed with them."""
