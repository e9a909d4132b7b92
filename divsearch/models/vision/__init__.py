"""Images as the inputs of vision-language models."""
