//! Entry points for fuzzing.

use crate::apt::Plan;

/// Parses the output of `apt-get --simulate`.
pub fn plan(text: &str) {
    let plan = Plan::parse(text);
    assert!(plan.0.len() <= text.lines().count());
    assert!(plan.packages().all(|package| !package.name.contains(' ')));
}

/// Takes `bytes` as a bzImage, and as a kernel module.
pub fn kernel(bytes: &[u8]) {
    assert!(crate::kernel::image::payload(bytes).is_none_or(|payload| payload.len() + 512 <= bytes.len()));
    assert!(crate::kernel::initramfs::field(bytes, "depends").is_none_or(|names| !names.contains('\0')));
}
