"""What the algebraic passes share."""
