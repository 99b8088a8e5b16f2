//! A VM's id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `vm` and twelve hexadecimal digits. It is also the guest's host name and its directory's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct VmId(u64);

/// Text that is not a VM's id.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a VM's id")]
pub struct NotAnId(String);

impl VmId {
    pub(crate) fn random() -> Self {
        Self(rand::random::<u64>() >> 16)
    }
}

impl fmt::Display for VmId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "vm{:012x}", self.0)
    }
}

impl FromStr for VmId {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let id = text.strip_prefix("vm").and_then(|digits| u64::from_str_radix(digits, 16).ok()).map(Self);
        id.filter(|id| id.to_string() == text).ok_or_else(|| NotAnId(text.to_owned()))
    }
}

impl From<VmId> for String {
    fn from(id: VmId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for VmId {
    type Error = NotAnId;

    fn try_from(text: String) -> Result<Self, NotAnId> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_printed_form_parses() {
        let id = VmId::random();
        assert_eq!(id.to_string().parse::<VmId>().unwrap(), id);
        for text in ["", "vm", "vm1", "vm+00000000001", "vm00000000000A", "../vm000000000001"] {
            assert!(text.parse::<VmId>().is_err(), "{text}");
        }
    }
}
