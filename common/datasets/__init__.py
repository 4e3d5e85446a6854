"""One reader for the validation set, the test set and every site."""
