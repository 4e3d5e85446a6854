"""A pretrained text encoder, of which only LoRA's adapters and a new head train."""

from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForSequenceClassification


def net() -> nn.Module:
    """Build the model from the folder that download.py wrote."""
    model = AutoModelForSequenceClassification.from_pretrained("encoder", num_labels=3)
    return get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=32))
