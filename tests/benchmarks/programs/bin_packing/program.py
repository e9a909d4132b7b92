# EVOLVE-BLOCK-START
def priority(room, age):
    """Of a bin that the item would leave with this much room. Below 0, a new bin is opened."""
    snug = 0.1 * (room < 0.05)
    wasted = 0.1 * (0.06 < room < 0.15)
    return 0.5 + 0.3 * room + 0.0 * age + snug - wasted


# EVOLVE-BLOCK-END
