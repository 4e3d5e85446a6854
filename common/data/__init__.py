"""Reading the validation set, the test set and every site, in any supported format.

loading.py is the way in, and detection.py picks the reader. Each reader has a `describe`, which
drafts a study from a validation set, and a `read`, which returns `Examples` as a study defines
them. docs/inputs.md has the formats.
"""
