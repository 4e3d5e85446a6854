"""Uses the trained model on a table. Its file holds the columns, the scaling and the filling."""

import fedtally

model = fedtally.load_model("run/models/all.safetensors")
print(model.predict("test.csv")[:5])
