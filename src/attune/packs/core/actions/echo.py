def run(message: str) -> dict[str, str]:
    """Print a message.

    Args:
        message: The text to print.
    """
    print(message)
    return {"message": message}
