#!/bin/sh
# Lets PyPI's torch, whose lib/ folder is $1, load without the packages in gpu_packages.txt.
# The loader wants every library and function that torch names, even those that only a GPU calls.
# One small library takes the missing ones' names, and a call to it ends the process.
# No file of torch's is changed, so its results are those of a whole installation.
set -eu
library=$1/libgpu_placeholder.so
report=$(ldd -r "$1/libtorch_python.so" 2>&1)
missing=$(echo "$report" | awk '/=> not found/ {print $1}' | sort -u)
[ -n "$missing" ] || exit 0
work=$(mktemp -d)

# Each line is a function and any version. Python itself supplies those that begin with Py.
echo "$report" | tr -d , |
    awk '/^undefined symbol:/ && $3 !~ /^_?Py/ {print $3, ($4 == "version" ? $5 : "")}' |
    sort -u >"$work/functions"

# Code for CPUs may ask for cuDNN's version too, and gets the one that torch was built for.
cudnn=$(sed -En 's/^Requires-Dist: nvidia-cudnn.*==([0-9]+)\.([0-9]+)\.([0-9]+).*;.*/\1, \2, \3/p' \
    "$1"/../../torch-*.dist-info/METADATA)
cat >"$work/placeholder.c" <<END
#include <stdio.h>
#include <stdlib.h>
static const int cudnn[3] = {$cudnn};
size_t cudnnGetVersion(void) { return cudnn[0] * 10000 + cudnn[1] * 100 + cudnn[2]; }
int cudnnGetProperty(int part, int *value) { *value = cudnn[part]; return 0; }
static void refuse(const char *name) {
    fprintf(stderr, "Error: torch called %s, and this image has no libraries for a GPU. "
        "Put FEDTALLY_BUILD_FOR=gpu in .env, and start again.\n", name);
    _Exit(2);
}
END
awk '$1 !~ /^cudnnGet(Version|Property)$/ {print "void " $1 "(void) { refuse(__func__); }"}' \
    "$work/functions" >>"$work/placeholder.c"
awk '$2 {names[$2] = names[$2] $1 "; "} END {for (v in names) print v " { " names[v] "};"}' \
    "$work/functions" >"$work/versions"
gcc -shared -fPIC -Wl,--version-script="$work/versions" -o "$library" "$work/placeholder.c"
for name in $missing; do ln -s "${library##*/}" "$1/$name"; done
rm -r "$work"
