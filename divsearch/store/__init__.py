"""Run and evaluation folders, the sample cache, and how files are read and written."""
