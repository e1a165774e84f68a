"""The loops that place work, recover from lost workers, and apply retention."""
