"""What a dishonest coordinator would do to a run folder."""

import hashlib
import json
import re

import numpy as np
from safetensors.numpy import load_file, save_file

from fedtally.server.run.build_report import build_report
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.valuations import Valuations
from tests.support.consortium import fedtally

ARRAYS = "evidence/arrays.safetensors"
METADATA = "evidence/minutes.json"


def verify(*words, code=0):
    """Run `fedtally verify`, which must exit with `code`, and return what it printed."""
    result = fedtally("verify", *words)
    assert result.exit_code == code, result.output
    return result.output


def change(path, pattern, new):
    """Replace the first match of a pattern in a text file."""
    text, count = re.subn(pattern, new, path.read_bytes().decode(), count=1)
    assert count
    path.write_bytes(text.encode())


def change_json(path, edit):
    """Let `edit` change the content of a JSON file in place."""
    content = json.loads(path.read_bytes())
    edit(content)
    path.write_text(json.dumps(content, indent=2) + "\n")


def change_array(path, key, edit):
    arrays = load_file(path)
    save_file(arrays | {key: np.ascontiguousarray(edit(arrays[key]))}, path)


def zero_the_end(path, count):
    """Overwrite a file's last bytes with zeros, as a failing disk might."""
    path.write_bytes(path.read_bytes()[:-count] + bytes(count))


def remake_checksums(run):
    names = [line[66:] for line in (run / "checksums.sha256").read_text().splitlines()]
    kept = {name: (run / name).read_bytes() for name in names if (run / name).exists()}
    lines = (f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in kept.items())
    (run / "checksums.sha256").write_text("".join(lines))


def republish(run, edit=lambda metadata: None):
    """Change the evidence's metadata, and make every result follow from the changed evidence."""
    change_json(run / METADATA, edit)
    for stale in run.glob("settlement.*"):
        stale.unlink()
    folder = RunFolder(run)
    evidence = folder.evidence.load()
    valuations = Valuations.of(evidence)
    folder.save_coalitions(evidence.names, valuations.paid.scores)
    folder.publish(build_report(evidence, valuations, folder.evidence.hashes()), None)
    remake_checksums(run)
