"""Learn a correction of the scores from labels, and guard it."""
