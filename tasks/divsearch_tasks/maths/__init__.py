"""Maths problems."""
