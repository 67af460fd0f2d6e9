"""Labelled rows, metrics, and the evidence for a gain."""
