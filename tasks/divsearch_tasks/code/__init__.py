"""Programming problems, with one reward component for each test."""
