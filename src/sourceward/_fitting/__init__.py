"""From domains and settings to a plan and findings. Nothing here reads a file."""
