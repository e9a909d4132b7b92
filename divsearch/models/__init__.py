"""Loading models, computing a shared prompt once, and the starter."""

from divsearch.core.environment import quiet_hub

quiet_hub()
