"""Evolving a user's own program, from the files that OpenEvolve takes."""
