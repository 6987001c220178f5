"""Small helpers with no statistics in them."""
