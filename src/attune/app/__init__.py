"""Builds the parts from the settings: as a server, as a worker, or inside a command that has no server to talk to."""
