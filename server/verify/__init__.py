"""Checking a run's results against its evidence, its study and members' receipts."""
