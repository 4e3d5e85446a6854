"""Uses the trained model on a table. Its answers are in the target's own unit."""

import fedtally

model = fedtally.load_model("run/models/all.safetensors")
print([round(progression) for progression in model.predict("validation.csv")[:5]])
