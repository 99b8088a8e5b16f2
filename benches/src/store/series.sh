# Makes four states of one 8 GiB disk, 0.raw to 3.raw, in the current folder.
# Runs as root, in mount and process namespaces of its own, so that nothing outlives it.
# shellcheck shell=bash
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive LC_ALL=C

suite=bookworm
base=build-essential,ca-certificates,cmake,curl,gdb,git,less,nodejs,openssh-client,pkg-config
base+=,default-jre-headless,libssl-dev,python3-dev,python3-pip,python3-venv,systemd,vim
# Its files become the repository. It is not installed, so the disk holds them once.
project=python3-django
installed=(nginx php-cli python3-numpy redis-server ruby sqlite3)
reinstalled=(coreutils git)

# shellcheck disable=SC2016
mapfile -t -n 1 mirror < <(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian')

# Package lists and downloads stay off the disk: they are noise that no tool can compress.
attach() {
    mount -o loop,noinit_itable disk root
    mount -t proc proc root/proc
    mount --bind /dev root/dev
    mount --bind lists root/var/lib/apt/lists
    mount --bind downloads root/var/cache/apt
}

keep() {
    umount --recursive root
    cp --sparse=always disk "$1.raw"
}

inside() {
    chroot root env HOME=/root TMPDIR=/tmp "$@"
}

commit() {
    inside git -C /workspace add --all
    inside git -C /workspace -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm "$1"
}

mkdir -p root lists downloads
truncate --size 8G disk
mkfs.ext4 -q disk
mount -o loop,noinit_itable disk root
mmdebstrap --mode=root --variant=apt --include="$base" "$suite" root "${mirror[@]}"
printf '#!/bin/sh\nexit 101\n' >root/usr/sbin/policy-rc.d
chmod +x root/usr/sbin/policy-rc.d
umount root

attach
inside apt-get update
inside sh -c "cd /var/cache/apt && apt-get download $project && dpkg-deb --extract $project*.deb /workspace"
inside git init -q /workspace
commit "Start"
# As for any published image, what the installer deleted is dropped. The later states are not trimmed.
sync --file-system root
fstrim root
keep 0

attach
find root/workspace -name 'base.py' -exec sed -i '1i # Reviewed.' {} +
commit "Review"
keep 1

attach
inside apt-get install --yes --no-install-recommends "${installed[@]}"
keep 2

attach
inside apt-get install --yes --reinstall "${reinstalled[@]}"
keep 3

rm -r disk root lists downloads
