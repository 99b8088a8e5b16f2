//! Which versions of a tool will do.

use std::fmt;
use std::str::FromStr;

use rattler_conda_types::{ParseStrictness, Version, VersionSpec};

/// A version such as `3.12`, which stands for any `3.12.x`, or a range such as `>=20,<23` or `20|22`.
#[derive(Clone, PartialEq, Eq)]
pub struct Versions {
    text: String,
    pub(crate) spec: VersionSpec,
}

impl Versions {
    /// Whether `version` is among these.
    pub fn accepts(&self, version: &str) -> bool {
        Version::from_str(version).is_ok_and(|version| self.spec.matches(&version))
    }
}

impl FromStr for Versions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refusal =
            || format!(r#"{text:?} is neither a version such as "3.12" nor a range such as ">=20,<23""#);
        let compact = text.replace(' ', "");
        let mut alternatives = Vec::new();
        for alternative in compact.split('|') {
            let clauses: Option<Vec<_>> = alternative.split(',').map(in_conda_syntax).collect();
            alternatives.push(clauses.ok_or_else(refusal)?.join(","));
        }
        let spec = VersionSpec::from_str(&alternatives.join("|"), ParseStrictness::Lenient)
            .map_err(|_| refusal())?;
        Ok(Self { text: compact, spec })
    }
}

/// To conda a bare number is one exact version, and any word is a version too.
fn in_conda_syntax(clause: &str) -> Option<String> {
    let version = clause.trim_start_matches(['<', '>', '=', '!', '~']);
    if clause == "*" {
        Some(clause.to_owned())
    } else if !version.starts_with(|first: char| first.is_ascii_digit()) {
        None
    } else if version == clause && !clause.ends_with('*') {
        Some(format!("{clause}.*"))
    } else {
        Some(clause.to_owned())
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl fmt::Debug for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_stands_for_its_series_and_a_word_is_refused() {
        for (text, inside, outside) in [
            ("3.1", "3.1.4", "3.12.0"),
            ("22.11.0", "22.11.0", "22.11.1"),
            (">=20, <23", "22.9.0", "23.0.0"),
            ("20|22,>=22.5", "20.1.0", "22.4.0"),
        ] {
            let versions: Versions = text.parse().unwrap();
            assert!(versions.accepts(inside) && !versions.accepts(outside), "{text}");
        }
        for text in ["", "latest", "^3.9", "3.12,"] {
            assert!(text.parse::<Versions>().is_err(), "{text}");
        }
    }
}
