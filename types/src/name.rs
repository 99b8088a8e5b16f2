//! The names of disks, of images and of their generations.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that is not a [`Name`] or a [`Reference`].
#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a name, which is up to 64 letters, digits, `.`, `_` and `-` and starts with a letter or \
     a digit; `@N` adds an image's generation"
)]
pub struct BadName(String);

/// A disk's or an image's name. It is safe as a file name and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(String);

/// `NAME` for a disk or an image's current generation, or `NAME@N`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Reference {
    /// The disk or the image.
    pub name: Name,
    /// The generation, if one was named.
    pub generation: Option<u32>,
}

impl TryFrom<String> for Name {
    type Error = BadName;

    fn try_from(text: String) -> Result<Self, BadName> {
        let valid = text.len() <= 64
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if valid { Ok(Self(text)) } else { Err(BadName(text)) }
    }
}

impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl From<Name> for Reference {
    fn from(name: Name) -> Self {
        Self { name, generation: None }
    }
}

impl FromStr for Reference {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let parsed = match text.split_once('@') {
            None => text.parse::<Name>().ok().map(Self::from),
            Some((name, number)) => (name.parse().ok().zip(number.parse::<NonZeroU32>().ok()))
                .map(|(name, number)| Self { name, generation: Some(number.get()) }),
        };
        parsed.ok_or_else(|| BadName(text.to_owned()))
    }
}

impl TryFrom<String> for Reference {
    type Error = BadName;

    fn try_from(text: String) -> Result<Self, BadName> {
        text.parse()
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        reference.to_string()
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.generation {
            Some(number) => write!(formatter, "{}@{number}", self.name),
            None => self.name.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_print_as_they_were_written() {
        for text in ["app", "App_2.x-y", "app@12"] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_name_cannot_leave_its_folder_or_pass_for_an_option() {
        for text in ["", "..", "a/..", ".a", "-a", "a b", "a@", "a@0", "a@x", "@1", "é", &"a".repeat(65)] {
            assert!(matches!(text.parse::<Reference>(), Err(BadName(_))), "{text}");
        }
    }
}
