//! QEMU's command line. A change to the machine here needs a new layout number in `platform/`.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use super::version::Version;
use super::{Inherited, inherit};
use crate::config::{GUEST_MAC, KERNEL_ARGUMENTS};
use crate::error::Result;
use crate::{Config, Engine, Start};

/// QEMU would read the disk to guess this, before anyone answers the relay of a lazy one.
const GEOMETRY: &str = "cyls=16383,heads=16,secs=63";

/// Every instruction that QEMU has, without the features that cost more to emulate than they give. With
/// `erms` the guest would clear and copy memory a byte at a time.
const CPU: &str = "max,la57=off,svm=off,erms=off,pku=off,smap=off,umip=off,mpx=off";

/// Kernel arguments for an emulated CPU.
///
/// - It does not speculate, and it translates a library anew for each address that it is loaded at.
/// - `microvm` puts all devices in one page, so a user-space driver could otherwise map none of them.
const EMULATED: &str = "tsc=reliable mitigations=off norandmaps iomem=relaxed rewarm_emulated=1";

/// Before QEMU 8, `cmpxchg16b` can leave garbage in the flags, and an interrupt straight after it then panics the guest.
/// The kernel has it in every allocation, and with this does without. 141 is the feature's number there.
const WITHOUT_CMPXCHG16B: &str = "clearcpuid=141";

/// There is no balloon. With free page reporting QEMU punches holes in the memory file even when it
/// maps the file privately, which corrupts every other VM on that file.
pub(super) fn machine(config: &Config, version: Version, inherited: &Inherited) -> Vec<String> {
    let Inherited { monitor, disk, channel, link } = inherited;
    let mtu = Engine::Qemu.mtu();
    let mac = GUEST_MAC.map(|byte| format!("{byte:02x}")).join(":");
    // Earlier releases lack these features, and refuse even to turn them off.
    let from_6_0 = |option| if version >= Version::new(6, 0) { option } else { "" };
    let ioapic = from_6_0(",ioapic2=off");
    let pks = from_6_0(",pks=off");
    // The guest sees no difference: both carry one frame a datagram.
    let network = if version >= Version::new(7, 2) {
        format!("dgram,local.type=fd,local.str={link}")
    } else {
        format!("socket,fd={link}")
    };
    let line = format!(
        "-nodefaults -no-user-config -display none -no-reboot \
         -chardev file,id=serial,path=/proc/self/fd/1,append=on -serial chardev:serial \
         -machine microvm,acpi=on{ioapic},usb=off,pcie=off,suppress-vmdesc=on,memory-backend=memory \
         -accel tcg,thread=multi,tb-size={code_megabytes} -cpu {CPU}{pks} -smp {cpus} -m {megabytes} \
         -global virtio-mmio.force-legacy=false -global migration.send-configuration=off \
         -global migration.announce-rounds=0 \
         -chardev socket,id=monitor,fd={monitor} -qmp chardev:monitor \
         -blockdev driver=nbd,node-name=disk,discard=unmap,server.type=fd,server.str={disk} \
         -device virtio-blk-device,drive=disk,num-queues=1,werror=report,rerror=report,{GEOMETRY} \
         -chardev socket,id=channel,fd={channel} \
         -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=channel,nr=1 \
         -netdev {network},id=link \
         -device virtio-net-device,netdev=link,mac={mac},host_mtu={mtu},guest_announce=off \
         -device virtio-rng-device",
        cpus = config.machine.cpus,
        megabytes = config.machine.memory_bytes >> 20,
        code_megabytes = (config.limits.memory_overhead.0 >> 21).min(1024),
    );
    line.split_whitespace().map(str::to_owned).collect()
}

/// The firmware beside `program`. A QEMU that has been moved would look in the host's `/usr`, which its jail hides.
pub(super) fn firmware(program: &Path) -> Vec<OsString> {
    let program = program.canonicalize().unwrap_or_else(|_| program.to_owned());
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    ["share/qemu", "share/seabios"]
        .into_iter()
        .flat_map(|part| ["-L".into(), prefix.join(part).into()])
        .collect()
}

/// Loading state reads guest memory, so with `incoming` of `defer` that can be changed first.
pub(super) fn start(config: &Config, version: Version, start: &Start, incoming: &str) -> Result<Vec<String>> {
    let path = |file: &File| inherit(file.as_fd()).map(|number| format!("/proc/self/fd/{number}"));
    // Standard input is the memory file.
    let backend = |share: &str| {
        let size = config.machine.memory_bytes;
        format!("memory-backend-file,id=memory,size={size},mem-path=/proc/self/fd/0,share={share}")
    };
    let options = match start {
        Start::Boot { kernel, initramfs, .. } => {
            // On a busy host the guest fails to calibrate its clock, so it is told the rate.
            let khz = config.platform.tsc_khz().unwrap_or_default();
            let workaround = if version < Version::new(8, 0) { WITHOUT_CMPXCHG16B } else { "" };
            vec![
                ("-object", backend("on")),
                ("-kernel", path(kernel)?),
                ("-initrd", path(initramfs)?),
                ("-append", format!("{KERNEL_ARGUMENTS} {EMULATED} tsc_early_khz={khz} {workaround}")),
            ]
        }
        Start::Restore { .. } | Start::RestoreLazily { .. } => {
            vec![("-object", backend("off")), ("-incoming", incoming.to_owned())]
        }
    };
    Ok(options.into_iter().flat_map(|(option, value)| [option.to_owned(), value]).collect())
}
