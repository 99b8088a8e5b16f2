//! Ids. Each is a prefix that tells its kind, and twelve random hexadecimal digits.

/// Text that is not an id of the kind that was wanted.
#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a {kind}'s id")]
pub struct NotAnId {
    /// The text.
    pub text: String,
    /// What it should have named.
    pub kind: &'static str,
}

/// Defines the type of one kind of id.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $kind:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(into = "String", try_from = "String")]
        #[schemars(extend("pattern" = concat!("^", $prefix, "[0-9a-f]{12}$")))]
        pub struct $name(pub u64);

        impl $name {
            /// A new one.
            pub fn random() -> Self {
                Self(rand::random::<u64>() >> 16)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(formatter, "{}{:012x}", $prefix, self.0)
            }
        }

        impl std::str::FromStr for $name {
            type Err = NotAnId;

            fn from_str(text: &str) -> Result<Self, NotAnId> {
                let number = text.strip_prefix($prefix).and_then(|digits| u64::from_str_radix(digits, 16).ok());
                let id = number.map(Self).filter(|id| id.to_string() == text);
                id.ok_or_else(|| NotAnId { text: text.to_owned(), kind: $kind })
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = NotAnId;

            fn try_from(text: String) -> Result<Self, NotAnId> {
                text.parse()
            }
        }
    };
}

id!(
    /// `vm` and twelve hexadecimal digits. It is also the guest's host name and its directory's name.
    VmId, "vm", "VM"
);
id!(
    /// `snap` and twelve hexadecimal digits.
    SnapshotId, "snap", "snapshot"
);

id!(
    /// `ses` and twelve hexadecimal digits.
    SessionId, "ses", "session"
);
id!(
    /// `mem` and twelve hexadecimal digits: a proposed change to a memory.
    ProposalId, "mem", "proposal"
);
id!(
    /// `tok` and twelve hexadecimal digits. It names a token, and is no secret.
    TokenId, "tok", "token"
);
id!(
    /// `cmd` and twelve hexadecimal digits. A command keeps it across restarts of the daemon, and in forks of its VM.
    CommandId, "cmd", "command"
);
id!(
    /// `host` and twelve hexadecimal digits. It belongs to a data directory, not to a machine.
    HostId, "host", "host"
);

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
