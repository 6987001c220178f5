"""Markov chains over the models, for problems that are too large to walk."""
