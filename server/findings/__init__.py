"""The checks that find what is wrong with a member's data, from round one's evidence."""
