"""Uses the trained model on a folder of images. Each answer is a mask of class indices."""

import numpy as np

import fedtally

model = fedtally.load_model("run/models/all.safetensors")
masks = np.asarray(model.predict("test/images"))
print(f"{len(masks)} masks of shape {masks.shape[1:]}, with {masks.mean():.1%} marked as lesion")
