"""Valuing members: from the evidence to coalitions' scores, Shapley values and shares."""
