"""The words for each observation's code, by subject. `messages.py` joins them."""
