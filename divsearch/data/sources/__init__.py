"""What `--source` names: finding its files, and reading their rows one at a time."""
