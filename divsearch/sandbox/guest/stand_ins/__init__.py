"""On an evaluator's path in place of OpenEvolve, where that is not installed."""
