"""One-dimensional optimal transport (Zhang, Germain, Kessaci and Biernacki, ECML PKDD 2020)."""
