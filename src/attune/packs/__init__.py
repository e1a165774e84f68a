"""Packs on their way from a folder, through an archive, to the actions that they declare."""
