"""The folder that `fedtally deploy` writes: the coordinator's bundle, and a kit for each member."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Self

from fedtally.common.errors import InputError, suggest
from fedtally.common.study.study import Study
from fedtally.common.util.files import unused_path, write_atomically
from fedtally.common.util.names import file_stem, member_names
from fedtally.deploy.bundle import keys
from fedtally.deploy.bundle.certificates import TRUST_FOLDER, CertificateFiles, CompanyCertificate
from fedtally.deploy.bundle.contents import render, write_bundles_study, write_kits_files
from fedtally.deploy.bundle.records import CONTAINER_USER, INTERNAL_TLS, Kit, Registry, ending_in
from fedtally.deploy.bundle.signing_key import SIGNING_KEY, read_signing_key
from fedtally.deploy.bundle.source import copy_source

DEFAULT_PORT: Final = 8443
_COMPANY_CA: Final = "public/company-ca.crt"

_ADDRESS = re.compile(r"(?P<host>[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?)(:(?P<port>[0-9]{1,5}))?")


@dataclass(frozen=True)
class Deployment:
    """A deployment's folder, and the commands that change it."""

    folder: Path

    @property
    def coordinator(self) -> Path:
        """The coordinator's bundle."""
        return self.folder / "coordinator"

    @property
    def registry(self) -> Registry:
        """The registry as it is on disk now."""
        return Registry.read(self.coordinator)

    @classmethod
    def create(
        cls,
        folder: Path,
        study: Study,
        members: Sequence[str],
        address: str,
        own_keys: bool,
        company: CertificateFiles | None = None,
    ) -> Self:
        """Write a bundle and its members' kits: all of it, or nothing."""
        names = member_names(members, "--members")
        host, port = _host_and_port(address)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder}: this is not an empty folder. Choose another --out.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fedtally-") as scratch:
            draft = cls(Path(scratch, "draft"))
            draft._write_coordinator(study, host, port)
            if company:
                draft.install_certificate(company)
            draft_study = draft.study()
            for name in names:
                draft._add_member(name, own_keys, draft_study)
            draft.folder.replace(folder.absolute())
        return cls(folder)

    def add_member(self, written: str, own_key: bool) -> Path:
        """Register a member, and return its kit. With `own_key`, the kit comes without a key."""
        return self._add_member(written, own_key, self.study())

    def _add_member(self, written: str, own_key: bool, study: Study) -> Path:
        registry = self.registry
        name = member_names([*registry.members, written], "the members")[-1]
        kit = unused_path(self.folder / "kits" / file_stem(name))
        Kit(
            name=name,
            address=f"{registry.host}:{registry.port}",
            study_hash=study.digest,
            validation_hash=study.validation_digest,
            coordinator_keys=registry.coordinator_keys,
        ).write(kit)
        write_atomically(kit / "ca.crt", self._kits_authorities())
        (kit / TRUST_FOLDER).mkdir()
        shutil.copytree(self.coordinator / "source", kit / "source")
        project = f"{registry.project}-{kit.name.lower()}-{secrets.token_hex(2)}"
        write_kits_files(kit, study, registry, name, project, own_key)
        key = None if own_key else keys.create_member_key(kit / "keys/member.key")
        self.save_registry(registry, members=registry.members | {name: key})
        return kit

    def set_key(self, name: str, key: str) -> None:
        """Register the key that a member made for itself, in place of any that it had."""
        registry = self.registry
        name = self._known(name)
        if key == registry.members[name]:
            return
        if key in (*registry.members.values(), *registry.retired_keys):
            raise InputError("This key is another member's, or was revoked. Ask for a new one.")
        self.save_registry(registry.retiring(name), members=registry.members | {name: key})

    def revoke(self, name: str) -> None:
        """Take a member out of the registry, and retire its key for good."""
        registry = self.registry
        name = self._known(name)
        others = {other: key for other, key in registry.members.items() if other != name}
        self.save_registry(registry.retiring(name), members=others)

    def ensure_signing_key(self) -> None:
        """Make the coordinator's key for signing, unless it has one."""
        path, registry = self.coordinator / SIGNING_KEY, self.registry
        if not path.exists():
            keys.create_member_key(path)
            chown_for_containers(path.parent)
        present = read_signing_key(self.coordinator).public
        self.save_registry(registry, coordinator_keys=ending_in(present, registry.coordinator_keys))

    def require_reuse(self) -> None:
        """Refuse `--from` in a bundle whose containers can't be given an earlier run."""
        if "FEDTALLY_FROM" not in (self.coordinator / "docker-compose.yml").read_text("utf-8"):
            raise InputError(
                f"--from: {self.coordinator} runs a fedtally that can't reuse a run. Upgrade it "
                "with `fedtally upgrade`, or leave out --from."
            )

    def renew_certificate(self) -> None:
        """Issue a new server key and certificate from the same authority, so kits stay valid."""
        root = self.coordinator
        if (root / INTERNAL_TLS).exists():
            raise InputError(
                "This coordinator shows your company's certificate. Get a new one there, and give "
                "it with --certificate and --key."
            )
        keys.issue_server_certificate(
            root / "ca.key", root / "public/ca.crt", self.registry.host, root / "tls"
        )
        chown_for_containers(root / "tls")

    def install_certificate(self, files: CertificateFiles) -> bool:
        """Have the proxy show a company's certificate, and tell whether kits need a new ca.crt."""
        root, host = self.coordinator, self.registry.host
        if not (root / "source/fedtally/deploy/bundle/certificates.py").exists():
            raise InputError("This bundle's release can't use a company's certificate. Upgrade it.")
        authority = files.authority or root / _COMPANY_CA
        if not files.authority and not authority.exists():
            raise InputError("Name the root certificate of your company's CA with --ca.")
        company = CompanyCertificate.read(files.certificate, files.key, authority, host)
        if not (root / INTERNAL_TLS).exists():
            keys.issue_server_certificate(
                root / "ca.key", root / "public/ca.crt", host, root / INTERNAL_TLS, keys.CA_LIFETIME
            )
        trusted_before = self._kits_authorities()
        write_atomically(root / _COMPANY_CA, company.authorities)
        company.write(root / "tls")
        chown_for_containers(root / "tls")
        for kit in (self.folder / "kits").glob(f"*/{Kit.file}"):
            write_atomically(kit.with_name("ca.crt"), self._kits_authorities())
        return company.authorities not in trusted_before

    def _kits_authorities(self) -> bytes:
        paths = (self.coordinator / name for name in ("public/ca.crt", _COMPANY_CA))
        return b"".join(path.read_bytes() for path in paths if path.exists())

    def study(self) -> Study:
        """Read the bundle's study."""
        return deployed_study(self.coordinator)

    def _write_coordinator(self, study: Study, host: str, port: int) -> None:
        root = self.coordinator
        write_bundles_study(study, root / "study")
        registry = Registry(
            project=f"fedtally-{secrets.token_hex(3)}",
            host=host,
            port=port,
            image=copy_source(root / "source", study.settings.model.packages),
            study_hash=study.digest,
            members={},
        )
        registry.write(root)
        keys.create_authority(root / "ca.key", root / "public/ca.crt")
        self.renew_certificate()
        self.ensure_signing_key()
        user = (
            f"{os.getuid()}:{os.getgid()}" if os.getuid() else f"{CONTAINER_USER}:{CONTAINER_USER}"
        )
        render("coordinator", root, registry=registry, user=user)
        chown_for_containers(root / "study")

    def _known(self, written: str) -> str:
        [name] = member_names([written], "the member")
        members = self.registry.members
        if name not in members:
            raise InputError(f"{self.folder}: it has no member {name!r}.{suggest(name, members)}")
        return name

    def save_registry(self, registry: Registry, **changes: object) -> None:
        """Write a registry, with these fields changed."""
        registry.model_copy(update=changes).write(self.coordinator)
        chown_for_containers(self.coordinator / "public")


def deployed_study(coordinator: Path, overrides: Mapping[str, object] | None = None) -> Study:
    """Read a bundle's study, and refuse it if it is no longer the one in the kits."""
    study = Study.load(coordinator / "study", overrides)
    if study.digest != Registry.read(coordinator).study_hash:
        raise InputError(
            "The coordinator's study/ has changed since the kits were written, so members would "
            "refuse it. Undo the change and use --set, or send it with `fedtally propose`."
        )
    return study


def chown_for_containers(folder: Path) -> None:
    """Give a folder to the containers' own user, if the host's user is root.

    Otherwise the containers run as the host's user, who already owns it.
    """
    if os.getuid() == 0:
        for path in (folder, *folder.rglob("*")):
            os.chown(path, CONTAINER_USER, CONTAINER_USER, follow_symlinks=False)


def _host_and_port(address: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address.strip().lower())
    port = int(found["port"] or DEFAULT_PORT) if found else 0
    if not found or not 0 < port < 2**16:
        raise InputError(
            f"--address {address}: give the host name or IPv4 address at which members reach this "
            "machine, as HOST or HOST:PORT."
        )
    return found["host"], port
