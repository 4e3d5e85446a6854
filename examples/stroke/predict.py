"""Gives patients' risks. With so rare an outcome, the likeliest class says little."""

import fedtally

model = fedtally.load_model("run/models/all.safetensors")
risks = model.probabilities("test.csv")[:, model.classes.index("died")]
print(f"Risks run from {risks.min():.1%} to {risks.max():.1%}, with a mean of {risks.mean():.1%}.")
