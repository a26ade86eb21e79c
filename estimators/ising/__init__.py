"""Pairwise laws of binary spins, from their samples."""
