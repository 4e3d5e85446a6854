import subprocess
import sys

import pytest

MEMBER = """
import sys
from pathlib import Path
from fedtally.common.util.files import write_atomically
from fedtally.deploy.services.restarting import kit_watcher, restarting

record = Path(sys.argv[1], "kit.json")
when_idle = kit_watcher(record.parent)
with restarting():
    when_idle()
    print(record.read_text(), sys.argv[2], flush=True)
    if record.read_text() == "old":
        write_atomically(record, "new")
    when_idle()
print("ended")
"""


@pytest.mark.slow
def test_a_member_starts_again_once_with_its_own_options_when_its_kit_is_replaced(tmp_path):
    (tmp_path / "kit.json").write_text("old")
    command = [sys.executable, "-c", MEMBER, tmp_path, "--option"]
    assert subprocess.check_output(command, text=True) == "old --option\nnew --option\nended\n"
