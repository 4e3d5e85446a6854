"""The largest inputs that fedtally takes. docs/inputs.md states them for users."""

MAX_MEMBERS = 500
MAX_CLASSES = 1000
MAX_IMAGE_PIXELS = 80_000_000
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_MEMBER_EXAMPLES = 10**9
MAX_AMOUNT = 10**18
