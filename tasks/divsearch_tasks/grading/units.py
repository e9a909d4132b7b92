"""The units that are known by name."""

SPELLINGS = """
    mm millimeter millimetre, cm centimeter centimetre, dm decimeter decimetre, m meter metre,
    km kilometer kilometre, in inch inches, ft foot feet, yd yard, mi mile, mg milligram, g gram,
    kg kilogram, lb pound, oz ounce, ml milliliter millilitre, l liter litre, gal gallon,
    s sec second, min minute, h hr hour, day, week, month, yr year, cent, dollar, deg degree,
    rad radian, dozen, mph, am, pm, bc bce, ad ce, north, south, east, west, increase, decrease
"""
UNITS = {name: own.split()[0] for own in SPELLINGS.split(",") for name in own.split()}
"""Those that can contradict each other. Any other word after a value, like `eggs`, is dropped."""
POWERS = {"sq": "^2", "square": "^2", "squared": "^2", "^{2}": "^2"}
POWERS |= {"cu": "^3", "cubic": "^3", "cubed": "^3", "^{3}": "^3"}


def unit_named(words: str) -> str | None:
    """One spelling, such as `cm^2` for `square centimetres`. None if it is no known unit."""
    parts = words.lower().replace(".", "").replace("^", " ^").split()
    names = [part for part in parts if part not in POWERS]
    if len(names) != 1:
        return None
    unit = UNITS.get(names[0]) or UNITS.get(names[0].removesuffix("s") * (len(names[0]) > 2))
    return unit and unit + "".join(POWERS.get(part, "") for part in parts)
