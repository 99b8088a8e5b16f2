//! What one VM may take of its host.

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MIN_MEMORY_OVERHEAD: ByteSize = ByteSize::mib(128);
const MIN_OVERLAY_SIZE: ByteSize = ByteSize::mib(16);
/// With less, a guest would not answer its controller in time.
const MIN_CPUS: f64 = 0.1;
const MAX_NICE: u8 = 19;

/// The `[limits]` of `config.toml`. `docs/security.md` says how each is enforced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// What each of the VM's processes may allocate beyond the guest's memory.
    #[serde(serialize_with = "exactly", deserialize_with = "memory_overhead")]
    pub memory_overhead: ByteSize,
    /// How many of the host's cores the VM may keep busy. Without it, that is one for each vCPU.
    #[serde(deserialize_with = "cpus")]
    pub cpus: Option<f64>,
    /// Added to the controller's niceness.
    #[serde(deserialize_with = "nice")]
    pub nice: u8,
    /// The space that the overlay's data may take.
    #[serde(serialize_with = "exactly", deserialize_with = "overlay_size")]
    pub overlay_size: ByteSize,
    /// Whether a guest on `kvm` may have VT-x or AMD-V.
    pub nested: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_overhead: ByteSize::gib(1),
            cpus: None,
            nice: 2,
            overlay_size: ByteSize::gib(64),
            nested: false,
        }
    }
}

/// A size's own form is rounded to one decimal.
fn exactly<S: Serializer>(size: &ByteSize, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(size.0)
}

fn memory_overhead<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    at_least("memory_overhead", ByteSize::deserialize(deserializer)?, MIN_MEMORY_OVERHEAD)
}

fn overlay_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    at_least("overlay_size", ByteSize::deserialize(deserializer)?, MIN_OVERLAY_SIZE)
}

fn at_least<E: Error>(key: &str, size: ByteSize, least: ByteSize) -> Result<ByteSize, E> {
    if size < least { Err(E::custom(format!("`{key}` must be at least {least}"))) } else { Ok(size) }
}

fn cpus<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match Option::deserialize(deserializer)? {
        Some(cpus) if !(MIN_CPUS..f64::INFINITY).contains(&cpus) => {
            Err(Error::custom(format!("`cpus` must be a number of at least {MIN_CPUS}")))
        }
        cpus => Ok(cpus),
    }
}

fn nice<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    let nice = u8::try_from(i64::deserialize(deserializer)?).ok().filter(|&nice| nice <= MAX_NICE);
    nice.ok_or_else(|| Error::custom(format!("`nice` must be from 0 to {MAX_NICE}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_each_limit_exactly_and_an_empty_one_has_the_defaults() {
        let limits =
            Limits { overlay_size: ByteSize::b(1_234_567_890), cpus: Some(1.5), ..Limits::default() };
        for limits in [limits, Limits::default()] {
            assert_eq!(
                serde_json::from_str::<Limits>(&serde_json::to_string(&limits).unwrap()).unwrap(),
                limits
            );
        }
        assert_eq!(serde_json::from_str::<Limits>("{}").unwrap(), Limits::default());
    }

    #[test]
    fn a_limit_that_no_vm_could_run_under_is_refused_by_name() {
        for (text, part) in [
            (r#"{"memory_overhead": "1MiB"}"#, "`memory_overhead` must be at least 128"),
            (r#"{"overlay_size": 0}"#, "`overlay_size` must be at least 16"),
            (r#"{"cpus": 0}"#, "`cpus` must be"),
            (r#"{"nice": -1}"#, "`nice` must be from 0 to 19"),
            (r#"{"nice": 20}"#, "`nice` must be from 0 to 19"),
        ] {
            let message = serde_json::from_str::<Limits>(text).unwrap_err().to_string();
            assert!(message.contains(part), "{message}");
        }
    }
}
