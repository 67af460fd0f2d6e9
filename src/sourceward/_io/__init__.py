"""Read tables and domains from files, streams and Spark, and write tables."""
