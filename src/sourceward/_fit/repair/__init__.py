"""Decide how each column is repaired."""
