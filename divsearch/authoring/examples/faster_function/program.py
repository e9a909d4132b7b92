# EVOLVE-BLOCK-START
def count_close_pairs(values, distance):
    """How many pairs i < j have abs(values[i] - values[j]) <= distance. The values are integers."""
    count = 0
    for i in range(len(values)):
        for j in range(len(values)):
            if i < j and abs(values[i] - values[j]) <= distance:
                count += 1
    return count


# EVOLVE-BLOCK-END
