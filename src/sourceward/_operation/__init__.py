"""Judge an adapter in service: on new rows, and on fresh labels."""
