"""Training on veRL's workers and rollout servers.

`launcher`, and all that it imports, runs in the user's process and loads neither veRL nor Ray. It
starts `driver` as a process of its own, which runs the shared loop over `backend`.
"""

CPU_ROLLOUT = "divsearch_cpu"
