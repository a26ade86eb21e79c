"""One conditional, the cascade of them, its fitting and its file."""
