"""The study's torch model: building it, running it and saving it."""
