import math


# EVOLVE-BLOCK-START
def predict(t):
    swing = 1.0 * math.exp(-0.1 * t) * math.cos(2.0 * t + 0.5)
    return swing + 0.0 * t + 0.2


# EVOLVE-BLOCK-END
