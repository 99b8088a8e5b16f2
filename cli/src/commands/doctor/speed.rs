//! The speed-ups of the `kvm` engine that a host lacks, and the settings that would help.

use std::fs;

use anyhow::Result;
use rewarm_vmm::KvmAbilities;

use super::Diagnosis;

impl Diagnosis {
    pub(super) fn check_speed(&mut self, kernel_release: &str, wants_nesting: bool) -> Result<()> {
        let host = Observed {
            kernel: version_of(kernel_release),
            kvm: KvmAbilities::detect()?,
            tracks_writes: rewarm_vmm::tracks_writes(),
            restores_lazily: rewarm_vmm::restores_lazily(),
            wants_nesting,
        };
        let advice = host.advice(&|path| fs::read_to_string(path).unwrap_or_default().trim().to_owned());
        if advice.is_empty() {
            self.record("speed", Ok("this kernel has every speed-up".to_owned()));
        }
        advice.into_iter().for_each(|(name, detail)| self.note(name, detail));
        Ok(())
    }
}

struct Observed {
    kernel: [u32; 2],
    kvm: KvmAbilities,
    tracks_writes: bool,
    restores_lazily: bool,
    wants_nesting: bool,
}

impl Observed {
    /// `read` gives the content of a file in `/sys` or `/proc`, or nothing if there is none.
    fn advice(&self, read: &dyn Fn(&str) -> String) -> Vec<(&'static str, &'static str)> {
        let is_off = |path| matches!(&*read(path), "N" | "0");
        let lacks_paging =
            is_off("/sys/module/kvm_intel/parameters/ept") || is_off("/sys/module/kvm_amd/parameters/npt");
        // These kernels move a thread between cgroups for each new VM, which waits for all CPUs.
        let creates_slowly = ([6, 0]..[6, 12]).contains(&self.kernel)
            && read("/sys/module/kvm/parameters/nx_huge_pages") != "never"
            && !read("/proc/mounts").contains("favordynmods");
        let clock = read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        let findings = [
            (
                lacks_paging,
                "paging",
                "EPT or NPT is off, which slows every guest; load KVM's module with it on",
            ),
            (
                !self.kvm.maps_ahead,
                "restores",
                "guests fault their first pages in one by one; Linux 6.11 with EPT or NPT maps them ahead",
            ),
            (
                !self.restores_lazily,
                "restores",
                "a cold one waits for all of its memory; with access to /dev/userfaultfd it would start at once",
            ),
            (
                creates_slowly,
                "restores",
                "creating each VM waits for the cgroup lock; `sudo mount -o remount,favordynmods /sys/fs/cgroup` ends that",
            ),
            (
                !self.tracks_writes,
                "snapshots",
                "each copies all that changed since the restore; Linux 6.7 with userfaultfd finds just what is new",
            ),
            (
                matches!(&*clock, "hpet" | "acpi_pm"),
                "clock",
                "the host does not trust its TSC, so reading the time is slow in guests; see `dmesg | grep -i tsc`",
            ),
            (
                !self.kvm.scales_tsc,
                "clock",
                "this host cannot scale the TSC, so it resumes only snapshots of its own rate",
            ),
            (
                self.wants_nesting && !self.kvm.nests,
                "nesting",
                "`nested = true` does nothing until kvm_intel or kvm_amd is loaded with `nested=1`",
            ),
        ];
        findings
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .map(|(_, name, detail)| (name, detail))
            .collect()
    }
}

/// The first two numbers of a release such as `6.1.0-37-amd64`.
fn version_of(release: &str) -> [u32; 2] {
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    [numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(release: &str, is_recent: bool, files: &[(&str, &str)]) -> String {
        let kvm = KvmAbilities { maps_ahead: is_recent, scales_tsc: true, nests: false };
        let host = Observed {
            kernel: version_of(release),
            kvm,
            tracks_writes: is_recent,
            restores_lazily: is_recent,
            wants_nesting: false,
        };
        let read = |path: &str| {
            files.iter().find(|(name, _)| path.ends_with(name)).map_or("", |(_, content)| content).to_owned()
        };
        format!("{:?}", host.advice(&read))
    }

    #[test]
    fn an_older_kernel_is_told_what_it_lacks_and_no_setting_that_it_has() {
        let on_bookworm = advice("6.1.0-37-amd64", false, &[]);
        assert!(
            ["6.11", "6.7", "favordynmods", "/dev/userfaultfd"].iter().all(|part| on_bookworm.contains(part)),
            "{on_bookworm}"
        );
        assert!(!advice("5.10.0-35-amd64", false, &[]).contains("favordynmods"));
        assert_eq!(advice("6.11.0-29-generic", true, &[("mounts", "cgroup2 rw,favordynmods")]), "[]");
        assert_eq!(advice("6.11.0-29-generic", true, &[("nx_huge_pages", "never")]), "[]");
        assert_eq!(advice("6.12.43+deb13", true, &[("ept", "Y"), ("current_clocksource", "tsc")]), "[]");
        assert!(advice("7.0-rc1", true, &[("npt", "N")]).contains("NPT is off"));
    }
}
