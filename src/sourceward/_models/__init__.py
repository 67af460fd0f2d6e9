"""The one place that knows how to call a model."""
