//! What guests get on the recorded hosts. Bits are spelt out here, so that a mistake in the lists shows.

use kvm_bindings::kvm_cpuid_entry2 as Leaf;

use super::cpuid::{self, Model};
use super::recorded::{Host, host, hosts};
use super::{Baseline, Features, Vendor, Wanted, choose, msrs};

fn chosen(host: &Host, wanted: Wanted) -> Features {
    choose(host.vendor(), &host.supported(), wanted).unwrap()
}

fn guest_leaves(host: &Host, wanted: Wanted) -> Vec<Leaf> {
    let model = Model { features: &chosen(host, wanted), baseline: wanted.baseline, brand: "A brand of CPU" };
    cpuid::for_vcpu(&cpuid::for_guest(&host.leaves(), &model), 1, 2)
}

fn leaf(leaves: &[Leaf], function: u32, index: u32) -> Leaf {
    leaves.iter().find(|leaf| (leaf.function, leaf.index) == (function, index)).copied().unwrap_or_default()
}

fn on(baseline: Baseline) -> Wanted {
    Wanted { baseline: Some(baseline), nested: false }
}

/// A host whose KVM supports features that nobody has thought of yet.
fn with_every_bit(name: &str) -> Host {
    Host { words: vec![u32::MAX; 21], ..host(name) }
}

#[test]
fn no_guest_is_offered_a_feature_whose_state_a_snapshot_would_lose() {
    for host in hosts().into_iter().chain(["Skylake", "Zen 5"].map(with_every_bit)) {
        let leaves = guest_leaves(&host, Wanted::default());
        let [basic, structured, xsave] = [1, 7, 0xd].map(|function| leaf(&leaves, function, 0));
        let offered = [
            ("PDCM, DTES64 or VT-x", basic.ecx & (1 << 15 | 1 << 2 | 1 << 5)),
            ("the debug store", basic.edx & 1 << 21),
            (
                "SGX, TSX, MPX or processor trace",
                structured.ebx & (1 << 2 | 1 << 4 | 1 << 11 | 1 << 14 | 1 << 25),
            ),
            ("WAITPKG or CET's shadow stack", structured.ecx & (1 << 5 | 1 << 7)),
            ("LBR, CET's branch tracking or AMX", structured.edx & (1 << 19 | 1 << 20 | 1 << 22 | 3 << 24)),
            ("AVX10 or APX", leaf(&leaves, 7, 1).edx & (1 << 19 | 1 << 21)),
            ("other state than x87, SSE, AVX, AVX-512 and PKRU", xsave.eax & !0x2e7 | xsave.edx),
            ("XFD or supervisor state", leaf(&leaves, 0xd, 1).eax & 1 << 4 | leaf(&leaves, 0xd, 1).ecx),
            ("asynchronous page faults", leaf(&leaves, 0x4000_0001, 0).eax & (1 << 4 | 1 << 10 | 1 << 14)),
            ("AMD-V or AMD's counters", leaf(&leaves, 0x8000_0001, 0).ecx & (1 << 2 | 1 << 23)),
        ];
        for (what, bits) in offered {
            assert_eq!(bits, 0, "{} offers {what}", host.name);
        }
        for function in [0xa, 0x12, 0x14, 0x1d, 0x1e, 0x1f, 0x24, 0x8000_000a, 0x8000_0022] {
            assert!(leaves.iter().all(|leaf| leaf.function != function), "{}: {function:#x}", host.name);
        }
    }
}

#[test]
fn half_of_amx_is_not_passed_on_and_the_xsave_area_fits_a_page() {
    // Linux 5.17 to 6.3 lists TILECFG without TILEDATA to a process that has not asked for AMX.
    let mut host = host("Sapphire Rapids, Linux 6.1");
    host.words[6] = 0x202e7;
    let leaves = guest_leaves(&host, Wanted::default());
    let components = leaves.iter().filter(|leaf| leaf.function == 0xd).map(|leaf| leaf.index);
    assert_eq!(components.collect::<std::collections::BTreeSet<_>>(), [0, 1, 2, 5, 6, 7, 9].into());
    assert_eq!((leaf(&leaves, 0xd, 0).eax, leaf(&leaves, 0xd, 0).ecx), (0x2e7, 0xa88));

    let broadwell = guest_leaves(&host, on(Baseline::Broadwell));
    assert_eq!((leaf(&broadwell, 0xd, 0).eax, leaf(&broadwell, 0xd, 0).ecx), (0x7, 0x340));
}

#[test]
fn a_guest_keeps_the_hosts_vector_instructions_and_their_state() {
    for host in hosts() {
        let leaves = guest_leaves(&host, Wanted::default());
        // AVX2, and AVX-512's F, DQ, CD, BW and VL.
        let vectors = 1 << 5 | 3 << 16 | 1 << 28 | 3 << 30;
        assert_eq!(leaf(&leaves, 7, 0).ebx & vectors, host.words[2] & vectors, "{}", host.name);
        assert_eq!(leaf(&leaves, 0xd, 0).eax & 0xe7, host.words[6] & 0xe7, "{}", host.name);
        assert_eq!(Features::read(&leaves, 0).missing_from(&host.supported()).len(), extra_bits(&host));
    }
}

/// The topology sets leaf 1's bit for several cores, which KVM does not list.
fn extra_bits(host: &Host) -> usize {
    usize::from(host.words[1] & 1 << 28 == 0)
}

#[test]
fn a_baseline_fits_its_generation_and_later_ones_and_names_what_an_earlier_one_lacks() {
    let rank = |baseline| Baseline::ALL.iter().position(|&each| each == baseline);
    for host in hosts() {
        for baseline in Baseline::ALL {
            let fits = baseline.vendor() == host.vendor() && rank(baseline) <= rank(host.generation);
            let result = choose(host.vendor(), &host.supported(), on(baseline));
            assert_eq!(result.is_ok(), fits, "{baseline} on {}: {result:?}", host.name);
        }
    }
    let refusal = |name, baseline| {
        let host = host(name);
        choose(host.vendor(), &host.supported(), on(baseline)).unwrap_err().to_string()
    };
    assert!(refusal("Skylake", Baseline::CascadeLake).ends_with("lacks avx512_vnni"));
    assert!(refusal("Zen 5", Baseline::Skylake).contains("another vendor"));
}

#[test]
fn a_baseline_gives_the_same_signature_and_address_width_on_every_host() {
    for name in ["Cascade Lake, Linux 5.10", "Granite Rapids, Linux 6.18"] {
        let leaves = guest_leaves(&host(name), on(Baseline::Skylake));
        assert_eq!((leaf(&leaves, 1, 0).eax, leaf(&leaves, 0x8000_0008, 0).eax), (0x5_0654, 0x302e));
        assert_eq!(leaf(&leaves, 0x8000_0002, 0).eax.to_le_bytes(), *b"A br");
    }
}

#[test]
fn nesting_is_offered_only_when_wanted_and_brings_its_registers() {
    let nested = Wanted { baseline: None, nested: true };
    let saved = |name, wanted| msrs::to_save(host(name).vendor(), &chosen(&host(name), wanted));
    assert_eq!(leaf(&guest_leaves(&host("Skylake"), nested), 1, 0).ecx & 1 << 5, 1 << 5);
    assert_eq!(leaf(&guest_leaves(&host("Zen 2"), nested), 0x8000_000a, 0).edx & 1, 1);
    assert!(saved("Skylake", nested).starts_with(&[0x480]) && saved("Zen 2", nested).contains(&0xc001_0117));
    assert!(!saved("Skylake", Wanted::default()).contains(&0x480));
}

#[test]
fn only_the_registers_of_offered_features_are_saved() {
    for host in hosts() {
        let saved = msrs::to_save(host.vendor(), &chosen(&host, Wanted::default()));
        // PERF_CAPABILITIES, counters, CET, XFD, TSX_CTRL, MPX, asynchronous page faults and TSC_RATIO.
        for index in [0x345, 0x38f, 0xc1, 0xc001_0200, 0x6a0, 0x1c4, 0x122, 0xd90, 0x4b56_4d02, 0xc000_0104] {
            assert!(!saved.contains(&index), "{}: {index:#x}", host.name);
        }
        // The TSC, the entry of system calls, the kernel's GS, TSC_AUX, PAT and XSS.
        for index in [0x10, 0xc000_0082, 0xc000_0102, 0xc000_0103, 0x277, 0xda0] {
            assert!(saved.contains(&index), "{}: {index:#x}", host.name);
        }
        if host.name.contains("Linux") {
            assert!(saved.contains(&0x48) && saved.contains(&0x4b56_4d01), "{}", host.name);
            assert_eq!(saved.contains(&0x10a), host.vendor() == Vendor::Intel, "{}", host.name);
        }
        assert_eq!(saved.last(), Some(&0x6e0));
    }
}

#[test]
fn a_guest_is_told_of_its_hosts_flaws_and_on_a_baseline_of_no_later_immunity() {
    let told = |name, wanted: Wanted| {
        let host = host(name);
        let values = msrs::at_boot(&chosen(&host, wanted), &host.supported(), wanted.baseline);
        values.iter().find(|(index, _)| *index == 0x10a).map(|(_, value)| *value)
    };
    // The host's value, less TSX_CTRL.
    assert_eq!(told("Granite Rapids, Linux 6.18", Wanted::default()), Some(0x4000_0000_0d08_e06b));
    // PSCHANGE_MC_NO, RSBA and RRSBA.
    assert_eq!(told("Granite Rapids, Linux 6.18", on(Baseline::Skylake)), Some(0x8_0044));
    assert_eq!(told("Zen 4, Linux 6.1", Wanted::default()), None);
}
