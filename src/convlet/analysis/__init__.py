"""What a network is, and how well it does."""
