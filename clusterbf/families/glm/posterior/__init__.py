"""What a result says of its coefficients and of new rows, from its stored draws."""
