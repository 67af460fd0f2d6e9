"""The adapter as a value: everything that is saved, and how it turns rows into scores."""
