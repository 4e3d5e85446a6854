"""A text column, as tokens or as hashed words."""

import sys

import numpy as np
import pytest
from sklearn.utils import murmurhash3_32
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from fedtally.common.study.study import Study
from tests.support.consortium import fedtally
from tests.unit.cli.refusals import assert_refused

WORDS = ("[UNK]", "[CLS]", "[SEP]", "[PAD]", "good", "bad", "film", "caf\u00e9")
TABLE = 'ward,note,label\na,good film,1\na,"bad,\r\nbad film",0\nb,cafe\u0301,1\nb,,0\n'
TASK = """
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(8, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, input_ids, attention_mask):
        return self.head((self.words(input_ids) * attention_mask[..., None]).mean(1))
"""
OWN = ("--model", "task:Net")


def save_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.enable_padding(length=128)
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture
def init(save, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "task.py").write_text(TASK)
    words = ("init", tmp_path / "study", "--validation", save(TABLE), "--text-column", "Note")
    return lambda *options: fedtally(*words, *options)


def inputs_of(tmp_path):
    return Study.load(tmp_path / "study").validation_set().inputs(np.arange(4))


def test_a_preset_gets_hashed_words(init, tmp_path):
    save_tokenizer(tmp_path / "study" / "bert")
    said = init().output
    assert "reads only the text, and not 'ward'" in said
    assert "The tokenizer in bert isn't used" in said
    expected = np.zeros((4, 4096))
    for row, counts in enumerate([{"good": 1, "film": 1}, {"bad": 2, "film": 1}, {"caf\u00e9": 1}]):
        for word, count in counts.items():
            expected[row, abs(murmurhash3_32(word)) % 4096] = count / np.hypot.reduce(
                [*counts.values()]
            )
    np.testing.assert_allclose(inputs_of(tmp_path), expected, atol=1e-6)
    checked = fedtally("check", tmp_path / "study", tmp_path / "site.csv").output
    assert "counts as a text with no words, in row 5" in checked


def test_the_studys_tokenizer_makes_ids_and_a_mask(init, tmp_path):
    save_tokenizer(tmp_path / "study" / "bert")
    assert "shortens 1 text" in init(*OWN, "--set", "data.max-tokens=5").output
    assert inputs_of(tmp_path).tolist() == [
        [1, 4, 6, 2, 3, 1, 1, 1, 1, 0],
        [1, 5, 0, 5, 2, 1, 1, 1, 1, 1],
        [1, 7, 2, 3, 3, 1, 1, 1, 0, 0],
        [1, 2, 3, 3, 3, 1, 1, 0, 0, 0],
    ]


def test_a_tokenizer_from_elsewhere_is_copied_in_and_hashed(init, tmp_path):
    save_tokenizer(tmp_path / "bert")
    assert "is copied into the study" in init(*OWN, f"--set=data.tokenizer={tmp_path}/bert").output
    study = Study.load(tmp_path / "study")
    assert (study.files, study.settings.data.max_tokens) == (("tokenizer.json",), 8)
    assert [name.partition("=")[0] for name in study.settings.model.packages] == ["tokenizers"]
    path = study.folder / "tokenizer.json"
    path.write_text(path.read_text().replace("good", "fine"))
    assert Study.load(study.folder).digest != study.digest


def test_what_cannot_be_tokenised_is_refused(init, tmp_path, monkeypatch):
    assert_refused(init("--column", "ward=category"), "reads only the text")
    assert_refused(init("--set", "data.max-tokens=9"), "a tokenizer, and nothing else")
    for name in ("one", "two"):
        save_tokenizer(tmp_path / "study" / name)
    assert_refused(init(*OWN), "several tokenizers: one and two")
    assert_refused(init("--set=data.tokenizer=one"), "a preset takes hashed words")
    assert_refused(init(*OWN, "--set=data.tokenizer=task.py"), "can't read it as a tokenizer")
    assert_refused(init(*OWN, "--set=data.tokenizer=one", "--set=data.max-tokens=2"), "no room")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert_refused(init(*OWN, "--set=data.tokenizer=one"), "fedtally[pretrained]")
