#!/bin/busybox sh
# shellcheck shell=dash
# Assembles the lab's root file system and hands over to the supervisor. A failure here panics the kernel.
set -eu

/bin/busybox --install -s /bin
mkdir /host /scratch /merged
mount -t devtmpfs dev /dev
for module in /modules/*; do
    insmod "$module"
done

mount -t virtiofs -o ro host /host
mount -t ext4 -o noatime,noinit_itable,no_prefetch_block_bitmaps /dev/vda /scratch
mkdir -p /scratch/upper /scratch/work /scratch/lab/home
mkdir -m 1777 /scratch/lab/tmp
mount -t overlay -o noatime,redirect_dir=on,lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work \
    lab /merged

cd /merged
mkdir -p lab /dev/pts /dev/shm
mount -o bind /scratch/lab lab
mount -t proc proc proc
mount -t sysfs sys sys
mount -t devtmpfs dev dev
mount -t devpts -o ptmxmode=666 pts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
chmod 666 dev/kvm

# Each request to the host is costly, so read in large ones.
for device in sys/class/bdi/0:*; do
    echo 1024 >"$device/read_ahead_kb"
done

# These addresses are fixed by QEMU's user networking.
hostname lab
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2
rm -f etc/resolv.conf
echo 'nameserver 10.0.2.3' >etc/resolv.conf

cp /supervisor lab/supervisor
until set -- /dev/vport*p1 && [ -e "$1" ]; do
    sleep 0.01
done
exec switch_root /merged /lab/supervisor lab-supervisor <>"$1"
