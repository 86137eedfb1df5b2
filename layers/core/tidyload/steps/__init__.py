"""The steps of the pipeline. Each can die at any point, run twice or run late."""
