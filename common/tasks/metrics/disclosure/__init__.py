"""What a member discloses of its holdout under each metric, and how members' answers merge.

Start at `base.py`. See also "The statistics" in docs/holdouts.md.
"""
