"""Tables in files, streams and Spark: read as domains, served by a plan, and written."""
