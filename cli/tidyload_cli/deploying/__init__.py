"""Deploying to an account, and checking what was deployed."""
