"""Distilling the members' teachers into one student (SPACE, section 4.1)."""
