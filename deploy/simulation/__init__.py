"""Simulating a study: in this process, on Flower's engine or on a Ray cluster."""
