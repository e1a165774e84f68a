def run():
    """Do nothing, and succeed."""
