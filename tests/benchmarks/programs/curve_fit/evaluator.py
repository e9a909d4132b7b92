"""A smooth problem, with scores below 0: fit a damped swing on a slope."""

import math
import runpy

TIMES = [step / 10 for step in range(60)]


def truth(t):
    return 1.7 * math.exp(-0.35 * t) * math.cos(2.6 * t - 0.2) + 0.12 * t - 0.4


def evaluate(path):
    predict = runpy.run_path(path)["predict"]
    errors = [(predict(t) - truth(t)) ** 2 for t in TIMES]
    early, late = -sum(errors[:30]) / 30, -sum(errors[30:]) / 30
    return {"combined_score": (early + late) / 2, "early_fit": early, "late_fit": late}
