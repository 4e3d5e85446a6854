"""Reading image files, in class folders or with a label table."""
