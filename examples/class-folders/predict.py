"""Uses the trained model on a folder of images."""

import fedtally
from study.task import Net

model = fedtally.load_model("run/models/all.safetensors", Net)
print(model.predict("test/7")[:5])
