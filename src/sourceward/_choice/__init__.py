"""Decide which maps to use, by what the data and the model show."""
