//! The keys that Debian's archive is verified with.

use std::fs;
use std::path::Path;

use crate::error::{IoContext, Result};

/// The keys of Debian 11, 12 and 13: `/usr/share/keyrings/debian-archive-keyring.pgp`, unchanged, from version 2025.1
/// of the package `debian-archive-keyring`. To renew them, copy that file from Debian's newest release.
const CARRIED: &[u8] = include_bytes!("../files/debian-archive-keyring.gpg");

/// Where a host has its own copy of that package, which may be newer than this program.
const OF_HOST: [&str; 2] =
    ["/usr/share/keyrings/debian-archive-keyring.pgp", "/usr/share/keyrings/debian-archive-keyring.gpg"];

/// Fills apt's `trusted.gpg.d`.
pub(crate) fn write(folder: &Path) -> Result<()> {
    let of_host = OF_HOST.iter().find_map(|path| fs::read(path).ok()).filter(|keys| !keys.is_empty());
    for (name, keys) in [("carried.gpg", Some(CARRIED)), ("host.gpg", of_host.as_deref())] {
        let path = folder.join(name);
        keys.map_or(Ok(()), |keys| fs::write(&path, keys)).cannot("write", &path)?;
    }
    Ok(())
}
