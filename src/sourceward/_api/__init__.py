"""The public functions and classes, each a thin shell over the stages."""
