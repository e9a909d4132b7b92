"""Computing a group's prompt once, in sampling and in training."""
