#!/bin/sh
# Git LFS's `clean` and `smudge` for a guest without git-lfs. It lies in the git folder, and never uses the network.
set -e
storage=${0%/*}/lfs
mkdir -p "$storage"
content=$(mktemp "$storage/content.XXXXXX")
trap 'rm -f "$content"' EXIT
cat >"$content"
size=$(($(wc -c <"$content")))
version='version https://git-lfs.github.com/spec/v1'

object() {
    printf '%s/objects/%.2s/%.2s/%s' "$storage" "$1" "${1#??}" "$1"
}

id=
if [ "$size" -lt 1024 ] && [ "$(head -n 1 "$content")" = "$version" ]; then
    id=$(sed -n 's/^oid sha256://p' "$content")
fi
if [ "$1" = smudge ] && [ -n "$id" ] && [ -f "$(object "$id")" ]; then
    cat "$(object "$id")"
elif [ "$1" = smudge ] || [ -n "$id" ] || [ "$size" = 0 ]; then
    cat "$content"
else
    id=$(sha256sum <"$content")
    id=${id%% *}
    path=$(object "$id")
    mkdir -p "${path%/*}"
    mv "$content" "$path"
    printf '%s\noid sha256:%s\nsize %s\n' "$version" "$id" "$size"
fi
