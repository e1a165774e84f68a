"""Where an action runs: starts what a runtime prepared, and watches it until nothing of it is left."""
