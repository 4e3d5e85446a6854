"""Talking to members: requests, checked answers, and FedAvg."""
