"""Markov chains, hidden or seen, and hidden Markov trees."""
