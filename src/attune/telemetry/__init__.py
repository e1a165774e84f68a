"""What a process says of itself: its log, its counts and its traces."""
