"""The text example, run by its README's commands on a tiny model in place of MiniLM."""

import os
import re
import shutil
import subprocess

import pytest

from fedtally.common.study.study import Study
from fedtally.deploy.bundle.portability import check_portable
from fedtally.deploy.quiet import NO_DOWNLOADS
from tests.support.consortium import SCRIPTS, Run
from tests.support.tiny_encoder import EXAMPLE, save_tiny_model


@pytest.mark.slow
@pytest.mark.patient
def test_the_text_example(tmp_path):
    written = shutil.ignore_patterns("run*", "sites", "study.toml", "encoder", "*.csv")
    folder = shutil.copytree(EXAMPLE, tmp_path / "text", ignore=written)
    save_tiny_model(folder / "tiny")
    [commands] = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    commands = re.sub(r"download\.py \S+", "download.py tiny", commands)
    # A model that knows no English needs more training.
    commands = commands.replace("training.rounds=3", "training.rounds=15")
    environment = os.environ | NO_DOWNLOADS | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    said = subprocess.check_output(["sh", "-ec", commands], cwd=folder, env=environment, text=True)

    run = Run(folder / "run")
    assert run.history[-1]["accuracy"] > 0.8
    assert min(run.shares, key=run.shares.get) == "West"
    assert run.shares["West"] < 0.05
    assert not {"overlap", "duplicate", "repeats"} & set().union(*run.findings.values())
    assert all("lora_" in name or "classifier" in name for name in run.model())
    assert said.splitlines()[-1] == str(["pharmacy", "billing"])

    study = Study.load(folder / "study")
    packages = {requirement.partition("=")[0] for requirement in study.settings.model.packages}
    assert packages == {"peft", "tokenizers", "transformers"}
    check_portable(study)
