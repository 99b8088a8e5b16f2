#!/bin/sh
# Gives an OCI image what E2B's SDKs count on: bash, sudo for `user`, and the programs of their ready commands.
set -eu

# Prints the package of each missing program. Its arguments are pairs, as PROGRAM:PACKAGE.
lacking() {
    for pair in bash:bash sudo:sudo curl:curl git:git "$@"; do
        command -v "${pair%:*}" >/dev/null || echo "${pair#*:}"
    done
}

# shellcheck disable=SC2046 # Each word is a package.
install() {
    if command -v apt-get >/dev/null; then
        apt-get update && DEBIAN_FRONTEND=noninteractive \
            apt-get install --yes --no-install-recommends ca-certificates $(lacking ss:iproute2 pgrep:procps)
    elif command -v apk >/dev/null; then
        apk add --no-cache $(lacking ss:iproute2 pgrep:procps)
    elif command -v dnf >/dev/null; then
        dnf install --assumeyes $(lacking ss:iproute pgrep:procps-ng)
    elif command -v pacman >/dev/null; then
        pacman --sync --refresh --noconfirm $(lacking ss:iproute2 pgrep:procps-ng)
    else
        echo "The image has no known package manager, so it goes without: $(lacking ss:ss pgrep:pgrep | tr '\n' ' ')"
    fi
}

[ -z "$(lacking ss:ss pgrep:pgrep)" ] || install
[ -x /bin/bash ] || { echo "A sandbox needs /bin/bash." >&2; exit 1; }
mkdir -p /etc/sudoers.d /home/user
echo 'user ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/rewarm
chown user /home/user
# Every user's commands start there.
chmod 755 /home/user
