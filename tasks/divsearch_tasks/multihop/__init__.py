"""Questions that take several hops to answer."""
