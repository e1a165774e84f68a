"""Keeping secrets: the ciphers, the main key's file, and masking. Nothing here knows of the database."""
