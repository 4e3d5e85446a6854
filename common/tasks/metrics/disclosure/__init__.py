"""What a member discloses of its holdout under each metric, and how members' answers merge.

`base.py` has what every answer holds. docs/tasks.md ("Scores from members' holdouts") has the rest.
"""
