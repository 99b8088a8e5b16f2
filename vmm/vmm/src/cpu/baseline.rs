//! Baseline CPUs: what a generation has in common with all later ones of its vendor.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Features, Vendor};

/// The oldest generation of CPU that a guest's snapshots are to resume on. The guest sees a CPU of that generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each is its vendor's name for a generation of server CPUs")]
pub enum Baseline {
    Broadwell,
    Skylake,
    CascadeLake,
    IceLake,
    SapphireRapids,
    Zen2,
    Zen3,
    Zen4,
}

/// What a generation adds to the one before.
struct Generation {
    name: &'static str,
    follows: Option<Baseline>,
    /// Family, model and stepping, as in CPUID's leaf 1. Linux picks its mitigations by them.
    signature: u32,
    /// A host without one of these cannot stand for the baseline.
    required: &'static str,
    /// Offered where the host has them, which depends on its firmware and its kernel.
    optional: &'static str,
}

const REQUIRED_OF_ALL: &str = "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx \
    fxsr sse sse2 pni pclmulqdq ssse3 fma cx16 sse4_1 sse4_2 movbe popcnt aes xsave avx f16c rdrand fsgsbase bmi1 avx2 \
    smep bmi2 rdseed adx smap xsaveopt x87_state sse_state avx_state lahf_lm abm 3dnowprefetch syscall nx rdtscp lm";

const OPTIONAL_FOR_ALL: &str = "hypervisor x2apic tsc_deadline_timer tsc_adjust arat constant_tsc pdpe1gb vmx svm npt \
    nrip_save kvm_nop_io_delay kvm_clocksource2 kvm_steal_time kvm_pv_eoi kvm_pv_unhalt kvm_pv_tlb_flush \
    kvm_pv_send_ipi kvm_poll_control kvm_pv_sched_yield kvm_clocksource_stable";

impl Baseline {
    /// Every baseline, each vendor's from the oldest on.
    pub const ALL: [Self; 8] = [
        Self::Broadwell,
        Self::Skylake,
        Self::CascadeLake,
        Self::IceLake,
        Self::SapphireRapids,
        Self::Zen2,
        Self::Zen3,
        Self::Zen4,
    ];

    /// No baseline has protection keys, whose place in the XSAVE area moved after Zen 2.
    fn generation(self) -> Generation {
        match self {
            Self::Broadwell => Generation {
                name: "broadwell",
                follows: None,
                signature: 0x4_06f1,
                required: "pcid invpcid",
                optional: "erms ss spec_ctrl intel_stibp spec_ctrl_ssbd md_clear arch_capabilities pschange_mc_no",
            },
            Self::Skylake => Generation {
                name: "skylake",
                follows: Some(Self::Broadwell),
                signature: 0x5_0654,
                required: "avx512f avx512dq avx512cd avx512bw avx512vl opmask_state zmm_hi256_state hi16_zmm_state \
                    clflushopt clwb xsavec xgetbv1 xsaves",
                optional: "",
            },
            Self::CascadeLake => Generation {
                name: "cascadelake",
                follows: Some(Self::Skylake),
                signature: 0x5_0657,
                required: "avx512_vnni",
                optional: "rdcl_no ibrs_all skip_vmentry_l1dflush mds_no",
            },
            Self::IceLake => Generation {
                name: "icelake",
                follows: Some(Self::CascadeLake),
                signature: 0x6_06a6,
                required: "avx512ifma avx512vbmi avx512_vbmi2 avx512_bitalg avx512_vpopcntdq gfni vaes vpclmulqdq \
                    sha_ni rdpid umip wbnoinvd",
                optional: "fsrm sbdr_ssdp_no psdp_no",
            },
            // Linux 5.10 does not know its AVX-VNNI and FP16.
            Self::SapphireRapids => Generation {
                name: "sapphirerapids",
                follows: Some(Self::IceLake),
                signature: 0x8_06f8,
                required: "avx512_bf16 cldemote movdiri movdir64b serialize",
                optional: "fbsdp_no gds_no rfds_no its_no",
            },
            // Linux turns XSAVES off on Zen 2, for an erratum.
            Self::Zen2 => Generation {
                name: "zen2",
                follows: None,
                signature: 0x83_0f10,
                required: "sse4a misalignsse cr8_legacy mmxext fxsr_opt sha_ni clflushopt clwb rdpid umip xsavec \
                    xgetbv1 clzero xsaveerptr wbnoinvd",
                optional: "cmp_legacy topoext amd_ibpb amd_stibp amd_ssbd",
            },
            // Some firmware for Zen 3 turns ERMS and FSRM off, and only its servers are sure to have PCID.
            Self::Zen3 => Generation {
                name: "zen3",
                follows: Some(Self::Zen2),
                signature: 0xa0_0f11,
                required: "invpcid vaes vpclmulqdq xsaves",
                optional: "pcid amd_ibrs lfence_rdtsc null_sel_clr_base",
            },
            // Linux 5.10 does not know its automatic IBRS.
            Self::Zen4 => Generation {
                name: "zen4",
                follows: Some(Self::Zen3),
                signature: 0xa1_0f11,
                required: "avx512f avx512dq avx512cd avx512bw avx512vl opmask_state zmm_hi256_state hi16_zmm_state \
                    avx512ifma avx512vbmi avx512_vbmi2 avx512_vnni avx512_bitalg avx512_vpopcntdq avx512_bf16 gfni",
                optional: "erms fsrm",
            },
        }
    }

    /// This generation and those before it.
    fn lineage(self) -> impl Iterator<Item = Generation> {
        std::iter::successors(Some(self.generation()), |each| each.follows.map(Self::generation))
    }

    pub(crate) fn vendor(self) -> Vendor {
        if matches!(self, Self::Zen2 | Self::Zen3 | Self::Zen4) { Vendor::Amd } else { Vendor::Intel }
    }

    pub(super) fn signature(self) -> u32 {
        self.generation().signature
    }

    /// The narrowest physical address of its vendor's servers. AMD's memory encryption takes five of 48 bits.
    pub(super) fn address_bits(self) -> u8 {
        match self.vendor() {
            Vendor::Intel => 46,
            Vendor::Amd => 43,
        }
    }

    pub(super) fn required(self) -> Features {
        let lists: Vec<_> = self.lineage().map(|each| each.required).chain([REQUIRED_OF_ALL]).collect();
        Features::named(&lists)
    }

    /// The required features and the optional ones.
    pub(super) fn permitted(self) -> Features {
        let own = self.lineage().flat_map(|each| [each.required, each.optional]);
        Features::named(&own.chain([REQUIRED_OF_ALL, OPTIONAL_FOR_ALL]).collect::<Vec<_>>())
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.generation().name)
    }
}
