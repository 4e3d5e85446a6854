"""Who should train with whom: Jiang and Wu's coalition formation game. See docs/groups.md.

`grouping.form_groups` is the way in. It prices groups (`game.py`), forms them (`merge_split.py`),
compares them with the best partition (`optimum.py`), and shares their costs (`costs.py`).
`base.py` reports on them, and `cautious/` has version 2, which splits members only on evidence.

A group is a row of booleans, with one for each member. A partition is groups x members.
"""
