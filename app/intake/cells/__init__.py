"""A column's type, and its values from the ways in which people write them."""
