//! Host names that are safe to hand to the host's resolver and to print.

use std::fmt;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// A host name in lower case, without a final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(String);

impl HostName {
    /// Accepts labels of letters, digits, `-` and `_`, of which the last is not a number.
    ///
    /// `getaddrinfo` turns `10.0.0.5`, `167772165` and `0xa000005` into an address without asking anyone.
    /// If those counted as names, a guest could have the host "resolve" any private address.
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let valid = name.len() <= MAX_NAME_BYTES
            && name.split('.').all(is_label)
            && !name.rsplit('.').next().is_some_and(is_number);
        valid.then_some(Self(name))
    }

    /// The name, in lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this name lies under `parent`, at any depth.
    pub fn is_under(&self, parent: &HostName) -> bool {
        self.0.strip_suffix(&parent.0).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn is_label(label: &str) -> bool {
    (1..=MAX_LABEL_BYTES).contains(&label.len())
        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_an_address_is_a_name() {
        for text in ["10.0.0.5", "10.0.0.5.", "10.5", "167772165", "0XA000005", "012.0.0.0x5"] {
            assert_eq!(HostName::parse(text), None, "{text}");
        }
        assert!(HostName::parse("10.0.0.5.example").is_some());
    }

    #[test]
    fn odd_bytes_and_lengths_are_not_names() {
        let (long_label, long_name) = ("a".repeat(64), "a.".repeat(127) + "a");
        for text in ["", ".", "a..b", "a b", "a\0b", "a\x1b[2J", "bücher.example", &long_label, &long_name] {
            assert_eq!(HostName::parse(text), None, "{text:?}");
        }
    }
}
