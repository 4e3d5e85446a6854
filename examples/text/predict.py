"""Uses the trained model. Its file holds the adapters and the head, and the study has the rest."""

import pandas as pd

import fedtally

model = fedtally.load_model("run/models/all.safetensors", study="study")
messages = ["Hello, I ran out of my insulin.", "Dear team, please correct the invoice."]
print(model.predict(pd.DataFrame({"message": messages})))
