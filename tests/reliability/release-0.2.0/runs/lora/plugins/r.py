def score(answer, row):
    return {"letters": sum(map(str.isalpha, answer)) / 4}
