"""Release 0.1.0's bundle and kit still work, with keys that are made here."""

import shutil

import pytest

from fedtally.deploy.bundle import keys
from fedtally.deploy.bundle.deployment import Deployment
from fedtally.deploy.bundle.records import Kit
from tests.compat.frozen import RELEASE, python_with, succeed

SITE = RELEASE / "inputs/features/sites/ash.npz"


@pytest.fixture
def deployment(old, old_source):
    made = Deployment(old / "deployment")
    shutil.copytree(old_source, made.coordinator / "source")
    keys.create_authority(made.coordinator / "ca.key", made.coordinator / "public/ca.crt")
    return made


def test_a_kit_holds_the_study_that_it_agreed_to():
    folder = RELEASE / "deployment/kits/ash"
    kit = Kit.read(folder)
    assert kit.study(folder).digest == kit.study_hash
    assert Deployment(RELEASE / "deployment").study().digest == kit.study_hash
    assert "passed its check" in succeed("check", folder, SITE)


def test_members_are_added_given_keys_and_revoked(deployment, tmp_path):
    succeed("renew", deployment.folder)
    succeed("members", "add", deployment.folder, "beech")
    public = keys.create_member_key(tmp_path / "member.key")
    succeed("members", "key", deployment.folder, "ash", tmp_path / "member.key.pub")
    assert deployment.registry.members["ash"] == public
    succeed("members", "revoke", deployment.folder, "ash")
    assert list(deployment.registry.members) == ["beech"]

    old_kit, new_kit = deployment.folder / "kits/ash", deployment.folder / "kits/beech"
    assert Kit.read(new_kit) == Kit.read(old_kit).model_copy(update={"name": "beech"})
    for name in ("study/study.toml", "study/task.py"):
        assert (new_kit / name).read_bytes() == (old_kit / name).read_bytes()


@pytest.mark.slow
def test_the_bundles_own_code_reads_a_kit_and_a_registry_that_were_written_today(deployment):
    """A new kit gets the bundle's source, and the bundle's containers go on running it."""
    succeed("members", "add", deployment.folder, "beech")
    script = """
import sys
from pathlib import Path
from fedtally.deploy.records import Kit, Registry

folder, coordinator = map(Path, sys.argv[1:])
kit = Kit.read(folder)
print(kit.study(folder).digest == kit.study_hash, *Registry.read(coordinator).members)
"""
    kit = deployment.folder / "kits/beech"
    assert python_with(kit / "source", script, kit, deployment.coordinator) == "True ash beech\n"
