"""Game trees, and the models of strategic choice."""
