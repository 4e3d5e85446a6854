"""`bench speed --wait image`, against a stand-in for Docker."""

import os

from tests.support.consortium import fedtally, read_csv

DOCKER = """\
#!/bin/sh
echo "$*" >>"$(dirname "$0")/asked"
case "$*" in
    build*) test -f deploy/Dockerfile ;;
    history*-cpu) printf '0\\n1500000000\\n500000000\\n' ;;
    history*-gpu) printf '0\\n7500000000\\n500000000\\n' ;;
esac
"""


def test_both_images_are_built_on_the_chosen_base_measured_and_removed(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("FEDTALLY_BASE_IMAGE", "our-debian")
    done = fedtally("bench", "speed", "--wait=image", "--out", tmp_path)
    assert done.exit_code == 0, done.output
    [row] = read_csv(tmp_path / "waits.csv")
    assert [float(row[key]) for key in ("ours", "peers", "ratio")] == [2, 8, 0.25]
    asked = [line.split() for line in (tmp_path / "asked").read_text().splitlines()]
    assert [words[0] for words in asked] == ["build", "history", "rmi"] * 2
    for build, device in zip(asked[::3], ("cpu", "gpu"), strict=True):
        assert {f"--build-arg=BUILD_FOR={device}", "--build-arg=BASE_IMAGE=our-debian"} < set(build)
