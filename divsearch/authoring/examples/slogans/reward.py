"""Three wishes for a slogan. No slogan is both as brief and as vivid as can be."""

import re


def score(answer: str, row: dict[str, str]) -> dict[str, float]:
    words = re.findall(r"[a-z']+", answer.lower())
    return {
        "on_topic": row["keyword"] in answer.lower(),
        "brief": min(1, 4 / len(words)) if words else 0,
        "vivid": min(1, len({word for word in words if len(word) >= 6}) / 6),
    }
