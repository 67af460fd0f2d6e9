"""What a fit works from: its settings, both domains, the candidate maps and the scorer."""
