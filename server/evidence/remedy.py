"""What to tell the user about a damaged file of the evidence."""

from typing import Final

RESTORE: Final = "Restore it, or start a new run with --from this one, which reuses what is intact."
