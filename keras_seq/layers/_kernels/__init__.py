"""Fast paths. Each gives the numbers of a portable path in its layer."""
