"""The one path from a problem to its rewards, which training and evaluation share."""
