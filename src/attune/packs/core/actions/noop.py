def run() -> None:
    """Do nothing, and succeed."""
