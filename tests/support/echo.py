"""A plugin file with episodes in which even a random model earns unequal rewards."""

import random

import divsearch


class Echoing(divsearch.Environment):
    def __init__(self, text, seed, ways):
        self.text, self.random, self.ways, self.heard = text, random.Random(seed), ways, []

    def reset(self, prompting):
        return self.text

    def step(self, reply):
        self.heard.append(str(reply))
        if len(self.heard) > 1 + len(self.heard[0]) % self.ways:
            return None
        return f"{len(reply)} heard{'!' * self.random.randrange(4)}"

    def rewards(self):
        said = "".join(self.heard) or " "
        return {"letters": sum(map(str.isalpha, said)) / len(said), "turns": len(self.heard) / 4}


class Echo(divsearch.EpisodeTask):
    """Say anything, for two turns or more."""

    name = "echo"

    ways: int = 3
    """How many lengths an episode can have."""

    def problems(self, split):
        for number in range({"train": 8, "validation": 2, "test": 3}[split]):
            data = {"text": f"Talk {'on ' * number}about {split}."}
            yield divsearch.Problem(id=str(number), data=data, components=("letters", "turns"))

    def environment(self, problem, seed):
        return Echoing(problem.data["text"], seed, self.ways)


@divsearch.hookimpl
def divsearch_tasks():
    return [Echo]
