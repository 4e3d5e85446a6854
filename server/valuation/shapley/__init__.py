"""Shapley values of any game, exact or sampled."""
