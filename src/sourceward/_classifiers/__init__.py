"""Classifiers that are trained with the target in mind. A branch of its own, beside the maps."""
