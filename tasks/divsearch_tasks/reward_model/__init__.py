"""Open prompts, scored by a model."""
