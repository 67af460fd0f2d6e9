"""Column maps: the mathematics of one-dimensional transport, as immutable values."""
