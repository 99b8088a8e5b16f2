//! Which snapshots resume where, among the recorded hosts.

use serde_json::json;

use super::*;
use crate::cpu::recorded::{self, Host};

fn platform_of(host: &Host, tsc_khz: u32, scales_tsc: bool) -> Platform {
    let vendor = if host.vendor() == Vendor::Amd { "AuthenticAMD" } else { "GenuineIntel" };
    let kvm = KvmHost { supported: host.supported(), address_bits: host.address_bits, scales_tsc };
    Platform::of_kvm(vendor.to_owned(), tsc_khz, kvm).unwrap()
}

fn kvm(name: &str) -> Platform {
    platform_of(&recorded::host(name), 2_000_000, true)
}

fn qemu(khz: u32) -> Platform {
    Platform::new(Engine::Qemu, "QEMU 7.2".to_owned(), khz)
}

/// The bare CPUID of the others lacks what KVM adds.
fn hosts_with_kvm() -> Vec<Host> {
    recorded::hosts().into_iter().filter(|host| host.name.contains("Linux")).collect()
}

#[test]
fn a_snapshot_on_a_baseline_moves_between_all_hosts_that_meet_it() {
    for baseline in Baseline::ALL {
        let meeting = |host: &Host| kvm(host.name).for_guests(Some(baseline), false).ok();
        let fleet: Vec<_> =
            hosts_with_kvm().iter().filter_map(|host| Some((host.name, meeting(host)?))).collect();
        assert!(fleet.len() >= 3, "{baseline}");
        for (from, saved) in &fleet {
            for (to, here) in &fleet {
                assert_eq!(here.obstacle(saved), None, "{baseline}, from {from} to {to}");
                assert_eq!(here.mismatch(saved), None, "{baseline}, from {from} to {to}");
            }
        }
    }
}

#[test]
fn a_snapshot_outlives_an_upgrade_of_its_hosts_kernel() {
    for kernels in hosts_with_kvm().chunks(3) {
        for (older, newer) in
            [(0, 1), (0, 2), (1, 2)].map(|(from, to)| (kernels[from].name, kernels[to].name))
        {
            assert_eq!(kvm(newer).obstacle(&kvm(older)), None, "from {older} to {newer}");
        }
    }
}

#[test]
fn without_a_baseline_an_older_host_names_what_it_lacks_in_any_word() {
    let lacking = |here, saved| kvm(here).obstacle(&kvm(saved)).unwrap();
    let lacks = lacking("Sapphire Rapids, Linux 6.18", "Granite Rapids, Linux 6.18");
    assert!(lacks.ends_with("prefetchiti, ddpd_u, mcdt_no, pbrsb_no"), "{lacks}");
    assert!(lacking("Zen 3, Linux 6.18", "Zen 4, Linux 6.18").contains("autoibrs"));

    let narrow = Host { address_bits: 39, ..recorded::host("Skylake") };
    assert!(platform_of(&narrow, 2_000_000, true).obstacle(&kvm("Skylake")).unwrap().contains("46 bits"));
}

#[test]
fn another_clock_rate_needs_a_host_that_scales() {
    let at = |khz, scales| platform_of(&recorded::host("Skylake"), khz, scales);
    assert_eq!(at(3_000_000, true).obstacle(&at(2_000_000, false)), None);
    assert_eq!(at(2_000_400, false).obstacle(&at(2_000_000, true)), None);
    for here_khz in [1_999_000, 2_001_000] {
        assert!(at(here_khz, false).obstacle(&at(2_000_000, true)).unwrap().contains("cannot be scaled"));
    }
    assert!(qemu(2_000_000).obstacle(&qemu(3_000_000)).unwrap().contains("3000000 kHz"));
    assert_eq!(qemu(2_000_000).obstacle(&qemu(2_005_000)), None);
}

#[test]
fn another_engine_layout_or_vendor_is_named() {
    let here = kvm("Skylake");
    assert!(here.obstacle(&qemu(1)).unwrap().contains("qemu engine"));
    assert!(here.obstacle(&Platform { layout: 9, ..here.clone() }).unwrap().contains("layout 9"));
    assert!(here.obstacle(&kvm("Zen 2")).unwrap().contains("made on AuthenticAMD"));
}

#[test]
fn a_record_with_the_hosts_own_features_resumes_on_that_host_whatever_is_offered_now() {
    for host in hosts_with_kvm() {
        let here = kvm(host.name);
        let words = &host.words[..11];
        let record =
            json!({ "engine": "kvm", "layout": 2, "model": here.model, "features": words, "tsc_khz": null });
        let saved = Platform::deserialize(record).unwrap();
        let on_baseline = here.clone().for_guests(Some(host.generation), false).unwrap();
        assert_eq!((here.obstacle(&saved), on_baseline.obstacle(&saved)), (None, None), "{}", host.name);
        assert_eq!(here.mismatch(&saved), None);
        assert!(on_baseline.mismatch(&saved).unwrap().contains("baseline"));
    }
}

#[test]
fn an_image_is_built_again_when_nesting_is_switched_on_or_off() {
    let plain = kvm("Zen 5");
    let nested = plain.clone().for_guests(None, true).unwrap();
    assert_eq!((plain.nesting_module(), nested.nesting_module()), (None, Some("kvm_amd")));
    assert!(plain.mismatch(&nested).is_some() && nested.mismatch(&plain).is_some());
    assert_eq!(qemu(1).for_guests(Some(Baseline::Zen2), true).unwrap(), qemu(1));
}

#[test]
fn each_host_knows_its_newest_baseline() {
    for host in recorded::hosts() {
        assert_eq!(kvm(host.name).newest_baseline(), Some(host.generation), "{}", host.name);
    }
    assert_eq!(qemu(1).newest_baseline(), None);
}
