"""The user's own questions."""
