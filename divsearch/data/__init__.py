"""Users' sources, and the prepared data that is made of them."""
