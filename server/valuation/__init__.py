"""From prototypes to the scores of coalitions, and from those to Shapley values."""
