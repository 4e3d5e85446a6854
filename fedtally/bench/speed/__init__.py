"""`bench speed`: what round one costs, beside slower ways to the same answers."""
