"""Tools for questions about a small shop."""

PRICES = {"apple": 3, "bread": 7, "cheese": 12, "honey": 15, "milk": 4, "tea": 9}


def price(item: str) -> int:
    """Looks up what one item costs, in coins.

    Args:
        item: Its name, in the singular.
    """
    return PRICES[item]


def multiply(a: int, b: int) -> int:
    """Multiplies two whole numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a * b
