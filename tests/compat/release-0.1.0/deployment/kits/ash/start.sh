#!/bin/sh
# Starts this member in Docker, on the file or folder that $1 names.
set -eu
fail() { echo "Error: $1" >&2; exit 2; }

[ $# -eq 1 ] || fail "name your data, as in: sh start.sh /path/to/data"
[ -e "$1" ] || fail "$1: no such file or folder."
data=$(realpath -- "$1")
cd "$(dirname "$0")"

if docker compose version >/dev/null 2>&1; then compose="docker compose"
elif docker-compose version >/dev/null 2>&1; then compose="docker-compose"
else fail "Docker Compose is not installed. README.md says how to run without it."; fi

# Compose gets a link with a plain name, so the data's own path may hold any character.
link=site-data
if [ ! -d "$data" ]; then
    link=$link$(printf '%s' "${data##*/}" | LC_ALL=C grep -Eo '(\.[A-Za-z0-9]+){1,2}$' | tail -n 1)
fi
ln -sfnT -- "$data" "$link"

if [ ! -e keys/member.key ]; then
    mkdir -p keys
    ssh-keygen -q -t ecdsa -b 384 -N "" -C "" -f keys/member.key
    echo "Made your key. Send keys/member.key.pub, and only that, to the coordinator."
    ssh-keygen -l -f keys/member.key.pub
fi
chmod 600 keys/member.key
mkdir -p records

# The container runs as you, so it can read what you can, but never as root.
user=$(id -u):$(id -g)
if [ "$(id -u)" -eq 0 ]; then
    user=10001:10001
    chown -R "$user" keys records study kit.json ca.crt
fi

own_settings=$(grep -sv -e ^COMPOSE_PROJECT_NAME= -e ^FEDTALLY_USER= -e ^FEDTALLY_DATA= .env || true)
printf '%s\n' "COMPOSE_PROJECT_NAME=fedtally-24c4c6-ash-4066" "FEDTALLY_USER=$user" "FEDTALLY_DATA=$link" \
    "$own_settings" >.env

$compose up -d --force-recreate
echo "Started. In $PWD, '$compose logs -f' shows the check of your data, and '$compose down' stops."
