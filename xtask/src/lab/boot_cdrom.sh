#!/bin/sh
# Usage: boot_cdrom.sh KERNEL INITRAMFS KERNEL_ARGUMENTS
# Prints the image of a CD that boots the kernel.
#
# xorriso reads only files that have names. They are made here, in a process that outlives a killed xtask and so can
# always remove them.
set -eu
dir=$(mktemp --directory /var/tmp/rewarm-lab-XXXXXX)
trap 'rm -rf "$dir"' EXIT
trap 'exit 1' HUP INT PIPE TERM

cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$dir"
cp "$1" "$dir/kernel"
cp "$2" "$dir/initrd"
printf 'default lab\nlabel lab\nkernel kernel\nappend initrd=initrd %s\n' "$3" >"$dir/isolinux.cfg"
xorriso -as mkisofs -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table "$dir"
