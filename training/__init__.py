"""Builds the judge's cases, trains it, and reports on it. `make judge` runs it."""
