"""What a proposal may hold, and how a review shows it."""

import hashlib
import random
import unicodedata

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from fedtally.common.limits import MAX_PROPOSAL_BYTES, MAX_PROPOSAL_FILES
from fedtally.common.util.signing import CURVE, SigningKey
from fedtally.deploy.bundle.accepting import KitChange
from fedtally.deploy.bundle.proposal import Proposal, ProposalFolder, ProposedFile, SignedProposal
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.bundle.review import describe, escaped

KEY = SigningKey(ec.derive_private_key(5, CURVE))
NEEDED = ("study/study.toml", "study/task.py", "source/pyproject.toml")


def proposal_of(*paths, size=1, needed=NEEDED):
    sha256 = hashlib.sha256(b"x").hexdigest()
    return Proposal(
        study_hash="0" * 64,
        validation_hash="",
        build={"fedtally_version": "1.0.0"},
        coordinator_keys=(),
        files=[{"path": path, "sha256": sha256, "size": size} for path in (*needed, *paths)],
    )


@pytest.mark.parametrize(
    "path",
    [
        *("../x.sh", "/etc/x", "study/../keys/member.key", "study//x", "study/./x", "study/", ""),
        *("keys/member.key", "records/receipt.json", "trust/x.crt", "ca.crt", "kit.json", ".env"),
        *(
            "docker-compose.override.yml",
            ".venv/bin/python",
            "site-data.csv",
            "study",
            "start.sh\n",
        ),
        *(
            "study/a\\..\\b",
            "study/\x1b[2J",
            "study/a\x00",
            "study/\u202eyp.x",
            "study/" + "x" * 300,
        ),
    ],
)
def test_no_file_may_go_outside_the_study_the_source_and_the_scripts(path):
    with pytest.raises(ValidationError):
        proposal_of(path)


def test_any_path_that_is_allowed_stays_in_the_kit(tmp_path):
    rng = random.Random(0)
    pieces = ["study", "source", "keys", "/", "/", "/", "..", ".", "a", "é", " ", "~", "start.sh"]
    allowed = 0
    for _ in range(3000):
        path = "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        try:
            ProposedFile(path=path, sha256="0" * 64, size=0)
        except ValidationError:
            continue
        allowed += 1
        top = (tmp_path / path).resolve().relative_to(tmp_path).parts[0]
        assert top in ("study", "source") or top.endswith("start.sh")
    assert allowed > 50


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: proposal_of("study/TASK.py"), "same name"),
        (lambda: proposal_of("study/task.py/x"), "same name"),
        (lambda: proposal_of(size=MAX_PROPOSAL_BYTES // 2), "GiB"),
        (lambda: proposal_of(*(f"study/{n}" for n in range(MAX_PROPOSAL_FILES))), "over 5,000"),
        (lambda: proposal_of(needed=NEEDED[1:]), "lacks a study"),
    ],
)
def test_a_proposal_has_limits(make, reason):
    with pytest.raises(ValidationError, match=reason):
        make()


def test_a_changed_proposal_or_file_is_not_taken(tmp_path):
    signed = SignedProposal.of(proposal_of(), KEY)
    with pytest.raises(ValidationError, match="signature"):
        SignedProposal(text=signed.text.replace("1.0.0", "1.0.1"), signature=signed.signature)
    folder = ProposalFolder(tmp_path)
    folder.begin(signed)
    folder.add(signed.proposal.files[0], b"y")
    assert folder.missing(signed.proposal) == [0, 1, 2]
    folder.add(signed.proposal.files[0], b"x")
    assert (folder.missing(signed.proposal), folder.read().id) == ([], signed.id)


def review(tmp_path, old, new):
    """Return the review of a kit with the files `old`, which are to become `new`."""
    for folder, files in (("kit", old), ("draft", new)):
        for name, content in ({"study/study.toml": b"", "study/task.py": b""} | files).items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_bytes(content)
    kit = Kit(name="ash", address="", study_hash="a", validation_hash="")
    return list(describe(KitChange(tmp_path / "kit", tmp_path / "draft", kit, kit)))


@pytest.mark.parametrize(
    "task",
    [
        b"x = 1\n# harmless\rimport os\n",
        b"# coding: utf-7\nx = 1\n# harmless +AAo-import os\n",
        b"x = 1\nimport os\n# \x1b[1A\x1b[2K\xe2\x80\xae\n",
    ],
)
def test_a_diff_shows_each_line_that_python_would_run(tmp_path, task):
    names = {}
    exec(task, names)
    assert "os" in names
    lines = review(tmp_path, {"study/task.py": b"x = 1\n"}, {"study/task.py": task})
    assert "+import os" in lines
    assert "\n".join(lines).replace("\n", "").isprintable()


def test_no_character_that_a_terminal_acts_on_is_printed():
    shown = escaped("".join(map(chr, range(0x3000))) + "\ufeff\U000e0041\ud800")
    assert {c for c in shown if unicodedata.category(c)[0] in "CZ"} == {" ", "\t"}
    assert escaped("größe\x1b[0m\u202e") == "größe\\x1b[0m\\u202e"


def test_privacy_comes_last_in_plain_words_even_where_a_key_is_only_left_out(tmp_path):
    old = b"seed = 1\n[privacy]\nmin-class-size = 20\n"
    new = b"seed = 2\n[privacy]\nmodels-travel = true\nlater = 1\n[data]\nholdout = 0.2\n"
    lines = review(tmp_path, {"study/study.toml": old}, {"study/study.toml": new})
    before, privacy = "\n".join(lines).split("What leaves your site changes:")
    assert "seed: 1 -> 2" in before
    assert "task.py is unchanged." in before
    assert "privacy.min-class-size: 20 -> 5\n    A member sends no prototype" in privacy
    assert "privacy.models-travel: false -> true" in privacy
    assert "data.holdout: unset -> 0.2" in privacy
    assert "privacy.later: unset -> 1\n    Ask the coordinator" in privacy


def test_other_code_and_packages_are_shown_and_what_pip_left_is_not(tmp_path):
    old = {
        "source/deploy/requirements.txt": b"a==1\n",
        "source/build/lib/x.py": b"",
        "study/w": b"",
    }
    new = {"source/deploy/requirements.txt": b"a==1\nb==2\n", "study/helper.py": b"import os\n"}
    lines = review(tmp_path, old, new | {"start.sh": b"echo\n"})
    expected = {
        "fedtally itself is unchanged.",
        "+b==2",
        "+import os",
        "+echo",
        "study/w is removed.",
    }
    assert expected <= set(lines)


def test_nothing_can_be_hidden_among_what_pip_leaves(tmp_path):
    lines = review(tmp_path, {}, {"source/build/lib/fedtally/x.py": b"import os\n"})
    assert "That changes 1 file in source/. --show-source shows how." in lines


def test_a_new_column_bears_on_privacy_and_a_new_scale_does_not(tmp_path):
    old = b'[data]\ncolumns = [{name = "age", mean = 50}]\n'
    new = b'[data]\ncolumns = [{name = "age", mean = 51}, {name = "zip"}]\n'
    lines = review(tmp_path, {"study/study.toml": old}, {"study/study.toml": new})
    before, privacy = "\n".join(lines).split("What leaves your site changes:")
    assert '{"name": "age", "mean": 50} -> {"name": "age", "mean": 51}' in before
    assert privacy.startswith('\n  data.columns: ["age"] -> ["age", "zip"]\n')
