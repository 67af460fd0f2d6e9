"""Tables in files, read and written a batch at a time."""
