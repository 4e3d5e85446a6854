"""A study: the settings and code that a consortium agrees to."""
