"""What round one's evidence shows to be wrong with a member's data."""
