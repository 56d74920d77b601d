"""Detectors that judge proposals from outside the network: R-CNN, SPP-Net and Fast R-CNN."""
