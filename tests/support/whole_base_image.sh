#!/bin/sh
# Names a base image like base_image.sh's, on which the Dockerfile installs all and borrows nothing.
set -eu
base=$(sh "$(dirname "$0")/base_image.sh")
printf 'FROM %s\nENV UV_EXCLUDE=/dev/null PYTHONPATH=\n' "$base" |
    docker build --quiet --tag "$base-whole" - >/dev/null
echo "$base-whole"
