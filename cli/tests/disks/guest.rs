//! Linux under QEMU, with a vhost-user export as its root disk.

use std::fs;

use nix::sys::signal::Signal;
use rewarm_debian::{Archive, default_cache_dir};

use crate::fixture::empty;
use crate::serving::Server;

const STAGE_ONE: &str = "#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mkdir /new; /busybox mount -t devtmpfs dev /dev; /busybox mount -t ext4 /dev/vda /new
exec /busybox switch_root /new /bin/sh /start";

const START: &str = "set -e; mount -t sysfs sys /sys; mount -t proc proc /proc
ls /sys/block/vda/mq >/queues
taskset 1 cp /noise /first; taskset 1 sync; taskset 2 dd if=/noise of=/second bs=64k oflag=direct
rm /doomed; sync; fstrim /; mount -o remount,ro /; reboot -f";

#[test]
fn linux_boots_from_a_vhost_user_export_and_its_writes_and_discards_are_committed() {
    let sandbox = empty();
    let kernel = Archive::new(default_cache_dir()).kernel(&|_| {}).unwrap();
    let busybox = fs::read("/bin/busybox").unwrap();
    let initramfs =
        kernel.initramfs(STAGE_ONE.as_bytes(), &["virtio_blk"], &[("busybox", &busybox)]).unwrap();
    fs::write(sandbox.path("initramfs"), initramfs).unwrap();
    fs::write(sandbox.path("kernel"), fs::read(&kernel.vmlinux).unwrap()).unwrap();
    sandbox.write("root/start", START);
    sandbox.sh("cd root; mkdir bin dev proc sys; cp /bin/busybox bin; for tool in $(bin/busybox --list); do [ $tool = busybox ] || ln -s busybox bin/$tool; done
        head -c 2M /dev/urandom >noise; head -c 16M /dev/urandom >doomed; cd ..
        /sbin/mke2fs -q -t ext4 -b 4096 -d root root.raw 128M; ./rewarm disk import root.raw root");

    let server = Server::start(&sandbox, "root --vhost-user sock --commit after");
    let console = sandbox.sh("timeout 170 qemu-system-x86_64 -nodefaults -display none -no-reboot -serial stdio \
        -accel tcg,thread=single -cpu max -smp 2 -m 256 -machine q35,memory-backend=ram \
        -object memory-backend-memfd,id=ram,share=on,size=256M -kernel kernel -initrd initramfs \
        -append 'console=ttyS0 quiet panic=-1 tsc=reliable tsc_early_khz=2000000 no_timer_check cryptomgr.notests' \
        -chardev socket,id=disk,path=sock -device vhost-user-blk-pci,chardev=disk,num-queues=2");
    assert!(!console.contains("panic"), "{console}");
    server.stop(Signal::SIGTERM).ok();

    let queues = sandbox.sh("./rewarm disk export after after.raw; /sbin/e2fsck -fn after.raw >&2
        for file in first second; do /sbin/debugfs -R \"cat $file\" after.raw | cmp - root/noise; done
        /sbin/debugfs -R 'cat queues' after.raw");
    assert_eq!(queues, "0\n1\n");
    let stats = sandbox.json(&["store", "stats"]);
    let [after, root] = [0, 1].map(|index| stats["names"][index]["unique_bytes"].as_u64().unwrap());
    assert!(after + (15 << 20) < root, "{stats}");
}
