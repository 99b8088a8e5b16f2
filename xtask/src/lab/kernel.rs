//! The kernels that a lab can run.

use rewarm_debian::KernelSource;

/// One of Debian's cloud kernels.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Version {
    /// From Debian 11
    #[value(name = "5.10")]
    V5_10,
    /// From Debian 12
    #[value(name = "6.1")]
    V6_1,
    /// The one that guests run
    #[value(name = "6.12")]
    V6_12,
    /// From the backports to Debian 13
    Newest,
}

impl Version {
    pub(super) fn source(self) -> KernelSource {
        let cloud_kernel_of = |suite| KernelSource::debian(suite, KernelSource::CLOUD_PACKAGE);
        match self {
            Self::V5_10 => cloud_kernel_of("bullseye"),
            Self::V6_1 => cloud_kernel_of("bookworm"),
            Self::V6_12 => KernelSource::Default,
            Self::Newest => cloud_kernel_of("trixie-backports"),
        }
    }
}
