"""Load files from S3 into a Delta table exactly once, then clean them up."""
