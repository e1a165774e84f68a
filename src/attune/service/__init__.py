"""Every verb, written once. Each takes a caller, and knows nothing of HTTP or the command line."""
