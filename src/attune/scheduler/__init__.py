"""The loops that place work, keep its times, recover from lost workers, and apply retention."""
