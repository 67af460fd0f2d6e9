"""Correct the model's scores from labels: candidates propose, and one selector weighs them."""
