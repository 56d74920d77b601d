"""Layers and blocks that several backbones, necks and heads share."""
