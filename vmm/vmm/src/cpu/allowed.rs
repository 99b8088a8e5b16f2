//! The features that a guest may be offered, under the names that Linux has for them.
//!
//! These are left out on purpose:
//!
//! | Features | Why |
//! |---|---|
//! | performance counters, PEBS, LBR, processor trace | their state is not saved |
//! | AMX, APX | their registers do not fit KVM's classic XSAVE area |
//! | CET | the shadow stack's pointer is not saved |
//! | TSX, MPX | microcode and later CPUs take them away |
//! | SGX, WAITPKG, LAM, bus lock detection, AVX10's own leaf | they need set-up or state of their own |
//! | five-level paging | no guest is large enough, and it lengthens every page walk |
//! | asynchronous page faults | one in flight at a snapshot would never complete |

use super::Vendor;
use super::features::Register::{Eax, Ebx, Ecx, Edx};
use super::features::Word::{CapabilitiesHigh, CapabilitiesLow, Cpuid};
use super::features::{Features, Word};

/// VT-x, AMD-V and the parts of AMD-V.
pub(super) const NESTING: &str = "vmx svm npt nrip_save vmcb_clean flushbyasid decodeassists pausefilter \
    pfthreshold v_vmsave_vmload vgif vnmi svme_addr_chk";

/// Features of one word, by bit.
struct Group {
    word: Word,
    /// KVM also makes up each vendor's controls of speculation for the other's CPUs, and which ones varies by kernel.
    only_on: Option<Vendor>,
    bits: &'static [(u8, &'static str)],
}

const fn any(word: Word, bits: &'static [(u8, &'static str)]) -> Group {
    Group { word, only_on: None, bits }
}

const fn only(vendor: Vendor, word: Word, bits: &'static [(u8, &'static str)]) -> Group {
    Group { word, only_on: Some(vendor), bits }
}

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    any(Cpuid(1, 0, Ecx), &[
        (0, "pni"), (1, "pclmulqdq"), (5, "vmx"), (9, "ssse3"), (12, "fma"), (13, "cx16"), (17, "pcid"),
        (19, "sse4_1"), (20, "sse4_2"), (21, "x2apic"), (22, "movbe"), (23, "popcnt"), (24, "tsc_deadline_timer"),
        (25, "aes"), (26, "xsave"), (28, "avx"), (29, "f16c"), (30, "rdrand"), (31, "hypervisor"),
    ]),
    any(Cpuid(1, 0, Edx), &[
        (0, "fpu"), (1, "vme"), (2, "de"), (3, "pse"), (4, "tsc"), (5, "msr"), (6, "pae"), (7, "mce"), (8, "cx8"),
        (9, "apic"), (11, "sep"), (12, "mtrr"), (13, "pge"), (14, "mca"), (15, "cmov"), (16, "pat"), (17, "pse36"),
        (19, "clflush"), (23, "mmx"), (24, "fxsr"), (25, "sse"), (26, "sse2"), (27, "ss"),
    ]),
    any(Cpuid(6, 0, Eax), &[(2, "arat")]),
    any(Cpuid(7, 0, Ebx), &[
        (0, "fsgsbase"), (1, "tsc_adjust"), (3, "bmi1"), (5, "avx2"), (7, "smep"), (8, "bmi2"), (9, "erms"),
        (10, "invpcid"), (16, "avx512f"), (17, "avx512dq"), (18, "rdseed"), (19, "adx"), (20, "smap"),
        (21, "avx512ifma"), (23, "clflushopt"), (24, "clwb"), (28, "avx512cd"), (29, "sha_ni"), (30, "avx512bw"),
        (31, "avx512vl"),
    ]),
    any(Cpuid(7, 0, Ecx), &[
        (1, "avx512vbmi"), (2, "umip"), (3, "pku"), (6, "avx512_vbmi2"), (8, "gfni"), (9, "vaes"), (10, "vpclmulqdq"),
        (11, "avx512_vnni"), (12, "avx512_bitalg"), (14, "avx512_vpopcntdq"), (22, "rdpid"), (25, "cldemote"),
        (27, "movdiri"), (28, "movdir64b"),
    ]),
    any(Cpuid(7, 0, Edx), &[(4, "fsrm"), (8, "avx512_vp2intersect"), (14, "serialize"), (23, "avx512_fp16")]),
    only(Vendor::Intel, Cpuid(7, 0, Edx), &[
        (10, "md_clear"), (26, "spec_ctrl"), (27, "intel_stibp"), (28, "flush_l1d"), (29, "arch_capabilities"),
        (31, "spec_ctrl_ssbd"),
    ]),
    any(Cpuid(7, 1, Eax), &[
        (0, "sha512"), (1, "sm3"), (2, "sm4"), (4, "avx_vnni"), (5, "avx512_bf16"), (7, "cmpccxadd"), (10, "fzrm"),
        (11, "fsrs"), (12, "fsrc"), (23, "avx_ifma"),
    ]),
    any(Cpuid(7, 1, Edx), &[(4, "avx_vnni_int8"), (5, "avx_ne_convert"), (10, "avx_vnni_int16"), (14, "prefetchiti")]),
    only(Vendor::Intel, Cpuid(7, 2, Edx), &[
        (0, "intel_psfd"), (1, "ipred_ctrl"), (2, "rrsba_ctrl"), (3, "ddpd_u"), (4, "bhi_ctrl"), (5, "mcdt_no"),
    ]),
    any(Cpuid(0xd, 0, Eax), &[
        (0, "x87_state"), (1, "sse_state"), (2, "avx_state"), (5, "opmask_state"), (6, "zmm_hi256_state"),
        (7, "hi16_zmm_state"), (9, "pkru_state"),
    ]),
    any(Cpuid(0xd, 1, Eax), &[(0, "xsaveopt"), (1, "xsavec"), (2, "xgetbv1"), (3, "xsaves")]),
    any(Cpuid(0x4000_0001, 0, Eax), &[
        (1, "kvm_nop_io_delay"), (3, "kvm_clocksource2"), (5, "kvm_steal_time"), (6, "kvm_pv_eoi"),
        (7, "kvm_pv_unhalt"), (9, "kvm_pv_tlb_flush"), (11, "kvm_pv_send_ipi"), (12, "kvm_poll_control"),
        (13, "kvm_pv_sched_yield"), (24, "kvm_clocksource_stable"),
    ]),
    any(Cpuid(0x8000_0001, 0, Ecx), &[
        (0, "lahf_lm"), (1, "cmp_legacy"), (2, "svm"), (4, "cr8_legacy"), (5, "abm"), (6, "sse4a"), (7, "misalignsse"),
        (8, "3dnowprefetch"), (22, "topoext"),
    ]),
    any(Cpuid(0x8000_0001, 0, Edx), &[
        (11, "syscall"), (20, "nx"), (22, "mmxext"), (25, "fxsr_opt"), (26, "pdpe1gb"), (27, "rdtscp"), (29, "lm"),
    ]),
    any(Cpuid(0x8000_0007, 0, Edx), &[(8, "constant_tsc")]),
    any(Cpuid(0x8000_0008, 0, Ebx), &[(0, "clzero"), (2, "xsaveerptr"), (9, "wbnoinvd")]),
    only(Vendor::Amd, Cpuid(0x8000_0008, 0, Ebx), &[
        (12, "amd_ibpb"), (14, "amd_ibrs"), (15, "amd_stibp"), (17, "amd_stibp_always_on"), (19, "amd_ibrs_same_mode"),
        (24, "amd_ssbd"), (25, "virt_ssbd"), (26, "amd_ssb_no"), (28, "amd_psfd"), (30, "amd_ibpb_ret"),
    ]),
    only(Vendor::Amd, Cpuid(0x8000_000a, 0, Edx), &[
        (0, "npt"), (3, "nrip_save"), (5, "vmcb_clean"), (6, "flushbyasid"), (7, "decodeassists"), (10, "pausefilter"),
        (12, "pfthreshold"), (15, "v_vmsave_vmload"), (16, "vgif"), (25, "vnmi"), (28, "svme_addr_chk"),
    ]),
    only(Vendor::Amd, Cpuid(0x8000_0021, 0, Eax), &[
        (0, "no_nested_data_bp"), (2, "lfence_rdtsc"), (5, "verw_clear"), (6, "null_sel_clr_base"), (8, "autoibrs"),
        (27, "sbpb"), (28, "ibpb_brtype"), (29, "srso_no"), (30, "srso_user_kernel_no"),
    ]),
    only(Vendor::Amd, Cpuid(0x8000_0021, 0, Ecx), &[(1, "tsa_sq_no"), (2, "tsa_l1_no"), (7, "tsa_fill_no")]),
    only(Vendor::Intel, CapabilitiesLow, &[
        (0, "rdcl_no"), (1, "ibrs_all"), (3, "skip_vmentry_l1dflush"), (4, "ssb_no"), (5, "mds_no"),
        (6, "pschange_mc_no"), (13, "sbdr_ssdp_no"), (14, "fbsdp_no"), (15, "psdp_no"), (17, "fb_clear"),
        (20, "bhi_no"), (24, "pbrsb_no"), (26, "gds_no"), (27, "rfds_no"), (28, "rfds_clear"),
    ]),
    only(Vendor::Intel, CapabilitiesHigh, &[(30, "its_no")]),
];

pub(super) fn for_vendor(vendor: Vendor) -> Features {
    let groups = GROUPS.iter().filter(|group| group.only_on.is_none_or(|only| only == vendor));
    Features::of_bits(groups.flat_map(|group| group.bits.iter().map(|&(bit, _)| (group.word, bit))))
}

fn all() -> impl Iterator<Item = (Word, u8, &'static str)> {
    GROUPS.iter().flat_map(|group| group.bits.iter().map(|&(bit, name)| (group.word, bit, name)))
}

/// The word and the bit of a feature. Names come from this crate's own lists, never from input.
pub(super) fn place_of(name: &str) -> (Word, u8) {
    let found = all().find(|(.., each)| *each == name);
    found.map(|(word, bit, _)| (word, bit)).unwrap_or_else(|| panic!("`{name}` is not on the allow-list"))
}

pub(super) fn name_of(word: Word, bit: u8) -> Option<&'static str> {
    all().find(|each| (each.0, each.1) == (word, bit)).map(|(.., name)| name)
}
