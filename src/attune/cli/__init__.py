"""The `attune` command: a client of the API, which it starts in its own process if no server is there."""
