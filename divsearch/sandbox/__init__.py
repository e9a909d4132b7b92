"""Running programs that nobody has read.

In a sandbox (`box`), a supervisor forks a confined process for every run. That process can write no
file and start no other, so nothing of it outlasts it. `guest/` is the code that runs inside. Inputs
go in and plain values come out; whoever holds the expected values compares them elsewhere.

A `workspace` is a roomier sandbox, for a user's evaluator, which may start processes and write
files. Both are cleared away after each run.
"""
