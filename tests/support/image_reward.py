"""A `--reward` under which even a random model's replies differ."""


def reward(answer, row):
    return {"ascii": sum(map(str.isascii, answer)) / len(answer), "short": 1 / len(answer)}
