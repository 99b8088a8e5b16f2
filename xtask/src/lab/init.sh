#!/bin/busybox sh
# shellcheck shell=dash
# Assembles the lab's root file system and hands over to the supervisor. A failure here panics the kernel.
set -eu
# These come from the kernel's arguments.
: "${lab_cpu:?}" "${lab_has_out:?}"

# Sets `found` to the first file that matches a pattern, once there is one. Devices appear in their own time.
wait_for() {
    # shellcheck disable=SC2086
    until found=$(printf '%s\n' $1) && [ -e "$found" ]; do
        sleep 0.01
    done
}

# Each of these two mounts /host and /out, sets `scratch_disk`, and opens the port: 3 to read and 4 to write.
attach_amd() {
    mount -t virtiofs -o ro host /host
    if "$lab_has_out"; then
        mount -t virtiofs out /out
    fi
    scratch_disk=/dev/vda
    wait_for '/dev/vport*p1'
    exec 3<>"$found" 4>&3
}

attach_intel() {
    wait_for '/sys/bus/scsi/devices/0:0:0:0/block/*'
    scratch_disk=/dev/${found##*/}
    wait_for '/sys/bus/scsi/devices/1:0:0:0/block/*'
    echo none >"$found/queue/scheduler"
    set -- --mailbox "/dev/${found##*/}" --doorbell /dev/ttyS1 --root /host
    if "$lab_has_out"; then
        set -- "$@" --out /out
    fi
    stty -F /dev/ttyS1 115200 raw -echo clocal
    mkfifo /from-host /to-host /ready
    exec 3<>/from-host 4<>/to-host 5>/proc/sysrq-trigger
    (
        # Nothing works without the bridge, so it is spared when memory runs out, and its end crashes the kernel.
        echo -1000 >/proc/self/oom_score_adj
        /xtask lab-bridge "$@" <&4 >&3 || true
        sleep 1 || true
        echo c >&5
    ) &
    cat /ready
}

# The console needs a moment to print what went wrong.
trap 'sleep 1' EXIT

/bin/busybox --install -s /bin
mkdir /host /out /scratch /merged /proc /sys
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
for module in /modules/*; do
    case $module in
    *-kvm_amd.ko | *-kvm_intel.ko) insmod "$module" nested=1 ;;
    *) insmod "$module" ;;
    esac
done
"attach_$lab_cpu"

# Linux 5.10 does not prefetch, and does not know the option that says so.
mount -t ext4 -o noatime,noinit_itable,no_prefetch_block_bitmaps "$scratch_disk" /scratch ||
    mount -t ext4 -o noatime,noinit_itable "$scratch_disk" /scratch
mkdir -p /scratch/upper /scratch/work /scratch/lab/home /scratch/lab/out
mkdir -m 1777 /scratch/lab/tmp
mount -t overlay -o noatime,redirect_dir=on,lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work \
    lab /merged

cd /merged
mkdir -p lab /dev/pts /dev/shm
mount -o bind /scratch/lab lab
mount -o bind /out lab/out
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
# Linux 5.10 has no such device.
[ ! -e dev/userfaultfd ] || chmod 666 dev/userfaultfd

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

cp /xtask lab/supervisor
exec switch_root /merged /lab/supervisor lab-supervisor "$lab_cpu" <&3 >&4 3<&- 4>&- 5>&-
