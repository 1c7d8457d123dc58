#!/bin/sh
# Starts the native program of this name from the platform's package. It is not JavaScript, since
# agents start it at every call and Node takes far longer to start than the hook does to run.
case $(uname -sm) in
'Linux x86_64') platform=linux-x64 ;;
'Linux aarch64') platform=linux-arm64 ;;
'Darwin arm64') platform=darwin-arm64 ;;
'Darwin x86_64') platform=darwin-x64 ;;
*) platform=$(uname -sm) ;;
esac

self=$(readlink -f "$0")
folder=${self%/*}
# Node's own search: every node_modules folder above this file.
while [ -n "$folder" ]; do
    folder=${folder%/*}
    program=$folder/node_modules/@toolahead/$platform/bin/${self##*/}
    if [ -x "$program" ]; then exec "$program" "$@"; fi
done
echo "toolahead: the package @toolahead/$platform is missing; install it, or toolahead again with its optional dependencies" >&2
exit 127
