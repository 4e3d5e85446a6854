"""Reading the validation set, the test set and every site, in any supported format."""
