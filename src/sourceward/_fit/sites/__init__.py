"""One adapter for many sites."""
