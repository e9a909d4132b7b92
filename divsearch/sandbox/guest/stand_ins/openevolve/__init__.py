"""The one name that evaluators import from OpenEvolve."""

from .evaluation_result import EvaluationResult as EvaluationResult
