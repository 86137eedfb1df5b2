"""A local AWS, on loopback, that runs the real template and workflow with their roles enforced."""
