#!/bin/sh
# Installs the staged packages, on a new root file system or on a finished one. Runs as root, inside a VM.
set -eu

export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true
unset TMPDIR
umask 022

if [ -e /.installer/is-new ]; then
    # The files belong to whoever staged them.
    find / -xdev \( ! -uid 0 -o ! -gid 0 \) -exec chown --no-dereference 0:0 {} +
    chmod 1777 /tmp
fi

cd /.installer
while read -r arguments; do
    # The words of a step are options and package names. Warnings about forced dependencies are expected, so
    # they are shown only after a failure.
    # shellcheck disable=SC2086
    dpkg --no-triggers --force-confold --log=/dev/null $arguments </dev/null 2>errors || {
        tail -n 40 errors >&2
        exit 1
    }
done <steps
dpkg --log=/dev/null --configure --pending </dev/null
cd /

rm -rf /.installer
rm -f /etc/hostname /etc/resolv.conf /var/lib/dbus/machine-id /var/cache/debconf/*-old /var/lib/dpkg/*-old
: >/etc/machine-id

problems=$(dpkg --audit)
if [ -n "$problems" ]; then
    echo "$problems" >&2
    exit 1
fi
sync
