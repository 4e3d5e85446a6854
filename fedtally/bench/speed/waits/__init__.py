"""What a user waits for, timed from outside as whole commands. See docs/bench.md, "Waits".

Each module has a function `measure`, and a line in `registry.WAITS`.
"""
