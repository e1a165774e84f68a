"""Runs actions in containers, through the Docker Engine API, which Podman speaks too."""
