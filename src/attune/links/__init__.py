"""Ways for a worker to reach the rest of the system."""
