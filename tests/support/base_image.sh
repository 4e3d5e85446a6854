#!/bin/sh
# Names a Debian image with Python, for machines that can't pull one. Building it needs root.
set -eu
name=fedtally-test-base:$(sha256sum <"$0" | cut -c -12)
echo "$name"
# A second caller waits for the first one's build.
exec 9<"$0"
flock 9
docker image inspect "$name" >/dev/null 2>&1 && exit
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root" >/dev/null
rm -f "$root"/var/cache/apt/archives/*.deb
# Trust what this machine trusts, in case its packages come through a proxy.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/host.crt"
# Torch and its kin are gigabytes. Containers borrow them from the tests' environment, at /borrowed.
printf '%s\n' matplotlib pandas pyarrow scikit-learn scipy torch torchvision >"$root/etc/borrowed.txt"
tar -C "$root" -c . | docker import \
    --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    --change 'ENV UV_EXCLUDE=/etc/borrowed.txt PYTHONPATH=/borrowed' \
    --change 'ENV SSL_CERT_FILE=/etc/ssl/host.crt PIP_CERT=/etc/ssl/host.crt' - "$name" >/dev/null
