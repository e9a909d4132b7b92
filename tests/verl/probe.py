"""A plugin file whose estimator writes down all that it is given."""

import pickle
from pathlib import Path

import divsearch


class Probe(divsearch.Estimator):
    """The best answer's score, z-scored, plus a term that depends on the groups seen so far."""

    name = "probe"

    record: str | None = None
    """The file to append to."""
    fault_file: str | None = None
    """While this file exists, the fifth step fails, and takes veRL's rollout server with it."""
    _seen: int = 0

    @property
    def answers_per_rollout(self):
        return 2

    def prompting(self, problem, step):
        return divsearch.Prompting(answers=2 + step.index % 2)

    def advantages(self, group, step):
        if step.index == 4 and self.fault_file and Path(self.fault_file).exists():
            import ray

            ray.kill(ray.get_actor("cpu_server_0"))
            raise ZeroDivisionError("a planted fault")
        if self.record:
            with Path(self.record).open("ab") as file:
                pickle.dump((group, step), file)
        self._seen += 1
        return divsearch.z_score(group.scores_GM.max(axis=1)) + self._seen / 100

    def state(self):
        return {"seen": self._seen}

    def load_state(self, state):
        self._seen = state["seen"]


@divsearch.hookimpl
def divsearch_estimators():
    return [Probe]
