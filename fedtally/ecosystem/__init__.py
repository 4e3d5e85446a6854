"""Handing results to other tools: models to ONNX and torch.export, and runs to trackers."""
