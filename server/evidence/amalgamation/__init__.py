"""Distilling the members' teachers into one student (SPACE, section 4.1).

`student.Amalgamator` is the way in, and docs/method.md, "Amalgamation", describes it. A *tap* is
the output of a layer whose features the student learns to match.
"""
