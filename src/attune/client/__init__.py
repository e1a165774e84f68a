"""Talking to the API: `connection` for the command line, and `typed` for Python programs."""
