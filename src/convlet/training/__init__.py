"""Options, and the one loop that trains on any engine."""
