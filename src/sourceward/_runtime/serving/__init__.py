"""Run a plan on a row, a table, a file or Spark."""
