"""What a fit gives: a plan, and the findings behind it."""
