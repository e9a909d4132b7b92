"""Settings: defaults, a recipe, flags and `--set`, merged once into one typed tree."""
