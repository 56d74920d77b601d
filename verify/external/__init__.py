"""Judging an engine that another tool made. It has its source's input and outputs, which have to be worked out."""
