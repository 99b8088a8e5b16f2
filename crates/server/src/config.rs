//! `config.toml`. It is read for each request, so an edit needs no restart.

use std::io::ErrorKind;
use std::path::Path;

use bytesize::ByteSize;
use rewarm_network::HostPattern;
use serde::Deserialize;

use crate::{Code, Failure};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) debian_mirror: Option<String>,
    pub(crate) network: Network,
    pub(crate) cache: Cache,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Cache {
    pub(crate) max_size: ByteSize,
}

impl Default for Cache {
    fn default() -> Self {
        Self { max_size: ByteSize::gib(32) }
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Network {
    pub(crate) allow_private: Vec<HostPattern>,
}

impl Config {
    /// A file that was named must exist. The data directory's own need not.
    pub(crate) fn load(data_dir: &Path, named: Option<&Path>) -> Result<Self, Failure> {
        let path = named.map_or_else(|| data_dir.join("config.toml"), Path::to_owned);
        let invalid = |cause: &dyn std::fmt::Display| {
            Failure::new(Code::BadConfig, format!("{}: {cause}", path.display()))
        };
        match std::fs::read_to_string(&path) {
            Ok(text) => toml::from_str(&text).map_err(|error| invalid(&error.to_string().trim_end())),
            Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => Ok(Self::default()),
            Err(error) => Err(invalid(&error)),
        }
    }
}

/// Checks the settings that a daemon on `data_dir` would use, from `named` if given.
pub fn check_config(data_dir: &Path, named: Option<&Path>) -> Result<(), Failure> {
    Config::load(data_dir, named).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Config, Failure> {
        let data_dir = tempfile::tempdir().unwrap();
        std::fs::write(data_dir.path().join("config.toml"), text).unwrap();
        Config::load(data_dir.path(), None)
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let clean = load("[network]\nallow_private = [\"db.internal:5432\"]\n").unwrap();
        assert_eq!(clean.network.allow_private.len(), 1);
        assert_eq!(load("\u{feff}[network]\r\nallow_private = [\"db.internal:5432\"]\r\n").unwrap(), clean);
    }

    #[test]
    fn a_misspelt_key_gets_its_file_its_line_and_the_valid_keys() {
        let message = load("[network]\nalow_private = []\n").unwrap_err().message;
        for part in ["config.toml", "line 2", "`allow_private`"] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn only_a_file_that_was_named_must_exist() {
        let data_dir = tempfile::tempdir().unwrap();
        assert_eq!(Config::load(data_dir.path(), None).unwrap(), Config::default());
        let missing = data_dir.path().join("other.toml");
        assert_eq!(Config::load(data_dir.path(), Some(&missing)).unwrap_err().code, Code::BadConfig);
    }
}
