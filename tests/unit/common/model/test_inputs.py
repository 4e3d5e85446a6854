"""Models with named inputs, and those of timm, transformers and peft, built small from configs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fedtally.common.errors import InputError
from fedtally.common.model.inference import Batch, infer, predict_logits
from fedtally.common.model.task import load_task
from fedtally.common.study.settings import Settings
from fedtally.common.study.study import InMemoryInputs, Study

pytestmark = pytest.mark.patient

TOKENS = 5
MIXED = [{"name": "code", "shape": [], "integer": True}, {"name": "grid", "shape": [2, 2]}]
TEXT = [
    {"name": name, "shape": [TOKENS], "integer": True}
    for name in ("input_ids", "attention_mask", "token_type_ids")
]
SMALL = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TASKS = {
    "classification": ({"classes": ["a", "b", "c"]}, "accuracy"),
    "multi-label": ({"classes": ["a", "b", "c"]}, "auroc"),
    "regression": ({"classes": []}, "r2"),
}


def task_of(factory, fields=(), shape=None, kind="classification"):
    targets, metric = TASKS[kind]
    width = sum(int(np.prod(field["shape"])) for field in fields)
    data = {"task": kind, "input": "features", "shape": shape or [width], "fields": fields}
    settings = Settings(
        data=data | targets,
        model={"name": "task:net", "send": "trainable"},
        valuation={"metric": metric},
    )
    return load_task(Study.in_memory(InMemoryInputs(factory), settings))


class ByName(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(4, 4), nn.Linear(4, 3)

    def forward(self, grid, code):
        return {"logits": self.head(self.embed(code) + grid.mT.flatten(1))}


class ByDict(ByName):
    def forward(self, batch):
        return {"out": super().forward(**batch)["logits"], "aux": None}


@pytest.mark.parametrize("factory", [ByName, ByDict])
def test_fields_reach_the_model_in_their_own_shapes_and_types(factory):
    task = task_of(factory, MIXED)
    model = task.model({}).cpu()
    code, grid = torch.tensor([3, 0, 2]), torch.arange(12.0).view(3, 2, 2)
    flat = torch.cat([code[:, None], grid.flatten(1)], 1)
    assert torch.equal(task.layers.logits(model, flat), ByName.forward(model, grid, code)["logits"])


def test_a_field_that_the_model_does_not_take_is_named():
    with pytest.raises(InputError, match=r"the inputs code and picture: .*'picture'"):
        task_of(ByName, [MIXED[0], MIXED[1] | {"name": "picture"}])


def test_a_wide_model_is_evaluated_a_few_examples_at_a_time():
    class Wide(ByName):
        def __init__(self):
            super().__init__()
            self.wide = nn.Upsample(2**20)

        def forward(self, grid, code):
            sizes.append(len(self.wide(grid)))
            return super().forward(grid, code)

    sizes = []
    task = replace(task_of(Wide, MIXED), device=torch.device("cpu"))
    model, flat = task.model({}), torch.rand(10, 5)
    expected = task.layers.logits(model, flat)
    sizes.clear()
    torch.testing.assert_close(infer(task, model, flat).logits, expected)
    torch.testing.assert_close(predict_logits(task, model, [Batch(np.arange(10), flat)]), expected)
    assert sizes == [4, 4, 2] * 2


def text_model(family, labels, **more):
    from transformers import AutoConfig, AutoModelForSequenceClassification

    config = AutoConfig.for_model(family, **SMALL, num_labels=labels, **more)
    return AutoModelForSequenceClassification.from_config(config)


def with_lora(model):
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=2))


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(
    ("family", "fields", "config"),
    [
        ("bert", 3, {"intermediate_size": 8}),
        ("roberta", 3, {"intermediate_size": 8, "type_vocab_size": 1, "pad_token_id": 0}),
        ("gpt2", 2, {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 2}),
        ("bart", 2, {"pad_token_id": 0, "decoder_layers": 1, "decoder_attention_heads": 2}),
    ],
)
def test_a_text_models_features_are_what_its_head_turns_into_logits(family, fields, config, lora):
    def factory():
        model = text_model(family, 3, **config)
        return with_lora(model) if lora else model

    task = task_of(factory, TEXT[:fields])
    model = task.model({}).cpu()
    ids = torch.tensor([[5, 6, 7, 8, 2], [9, 4, 2, 0, 0]])
    flat = torch.cat([ids, ids > 0, torch.zeros_like(ids)][:fields], 1).float()
    outputs = infer(task, model, flat)
    expected = model(input_ids=ids, attention_mask=(ids > 0).long()).logits
    torch.testing.assert_close(outputs.logits, expected)
    torch.testing.assert_close(model.get_submodule(task.layers.head)(outputs.features), expected)
    assert len(outputs.taps) == 1
    assert bool(task.frozen.names) == lora


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "outputs"), [("regression", 1), ("multi-label", 3)])
def test_a_text_model_serves_other_tasks_and_sends_only_its_adapters(kind, outputs):
    task = task_of(lambda: with_lora(text_model("bert", outputs)), TEXT, kind=kind)
    assert task.layers.output_shape == (outputs,)
    assert set(task.layout) == {*task.trainable, ".frozen"}
    assert all("lora_" in name or "classifier" in name for name in task.trainable)


@pytest.mark.slow
def test_a_checkpoint_in_half_precision_says_what_to_do(tmp_path):
    from transformers import AutoModelForSequenceClassification

    text_model("bert", 3).bfloat16().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"torch\.bfloat16\. Return model\.float\(\)"):
        task_of(lambda: AutoModelForSequenceClassification.from_pretrained(tmp_path), TEXT)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("test_resnet", {}), ("test_convnext", {}), ("test_vit", {"img_size": 32})],
)
def test_a_timm_models_head_and_features_are_its_own(name, options):
    import timm

    task = task_of(lambda: timm.create_model(name, num_classes=3, **options), shape=[3, 32, 32])
    model, images = task.model({}).cpu(), torch.rand(2, 3, 32, 32)
    assert model.get_submodule(task.layers.head) is model.get_classifier()
    expected = model.forward_head(model.forward_features(images), pre_logits=True)
    torch.testing.assert_close(infer(task, model, images).features, expected)
