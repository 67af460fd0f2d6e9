"""From two domains, a model and any labels to a plan and its findings. It reads no files."""
