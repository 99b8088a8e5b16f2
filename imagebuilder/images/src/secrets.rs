//! Build secrets: their values, and finding them in a log, a disk or a memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use rewarm_blockstore::{ManifestId, Meter};
use rewarm_machine::{Host, blocking};

use crate::{Error, RepositorySettings, Result};

/// A shorter value would be found by chance in gigabytes of other data.
pub const MIN_BUILD_SECRET_BYTES: usize = 8;
const SCANNED_AT_ONCE_BYTES: usize = 4 << 20;

/// One repository's.
#[derive(Clone)]
pub(crate) struct Secrets {
    /// Names and values.
    all: Arc<[(String, String)]>,
    finder: AhoCorasick,
}

impl Default for Secrets {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Secrets {
    /// Where the settings name a file for a secret that is stored too, the file counts.
    pub(crate) fn read(repository: &RepositorySettings) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, value) in &repository.stored_secrets {
            let unreadable = || "it cannot be decrypted; set it again".to_owned();
            values.insert(name, value.clone().map(|value| value.0).ok_or_else(unreadable));
        }
        for (name, file) in &repository.build_secrets {
            values.insert(name, rewarm_network::read_secret(file).map_err(|error| error.to_string()));
        }
        let check = |(name, value): (&String, Result<String, String>)| {
            let refuse = |problem| Error::Setting(format!("the build secret {name}: {problem}"));
            match value.map_err(refuse)? {
                value if value.len() < MIN_BUILD_SECRET_BYTES => {
                    Err(refuse(format!("it must have {MIN_BUILD_SECRET_BYTES} bytes or more")))
                }
                value => Ok((name.clone(), value)),
            }
        };
        values.into_iter().map(check).collect::<Result<_>>().map(Self::new)
    }

    fn new(all: Vec<(String, String)>) -> Self {
        let values = all.iter().map(|(_, value)| value);
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values);
        Self { finder: finder.expect("secrets are few and short"), all: all.into() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|(name, _)| &**name)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, String)> {
        self.all.iter().cloned()
    }

    /// Empty if there are none. A weak secret could be guessed from it, so it stays on this host.
    pub(crate) fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new_derive_key("rewarm build secrets");
        self.all.iter().for_each(|(name, value)| _ = hasher.update(format!("{name}={value}\n").as_bytes()));
        if self.is_empty() { String::new() } else { hasher.finalize().to_string() }
    }

    pub(crate) fn redact(&self, bytes: &[u8]) -> Vec<u8> {
        self.finder
            .replace_all_bytes(bytes, &self.names().map(|name| format!("${{{name}}}")).collect::<Vec<_>>())
    }

    /// Takes out of `pending` and redacts all but an end that more output could make a secret of.
    pub(crate) fn redact_so_far(&self, pending: &mut Vec<u8>) -> Vec<u8> {
        let could_grow = |start: &usize| {
            let end = &pending[*start..];
            self.all.iter().any(|(_, value)| value.len() > end.len() && value.as_bytes().starts_with(end))
        };
        let earliest = pending.len().saturating_sub(self.finder.max_pattern_len());
        let mut cut = (earliest..pending.len()).find(could_grow).unwrap_or(pending.len());
        if let Some(split) = self.finder.find_iter(&**pending).find(|found| found.range().contains(&cut)) {
            cut = split.start();
        }
        self.redact(pending.drain(..cut).as_slice())
    }

    /// The name of one that is in `target`, where that differs from `since`.
    pub(crate) async fn find_in(
        &self,
        host: &Arc<Host>,
        since: Option<ManifestId>,
        target: ManifestId,
    ) -> Result<Option<String>> {
        if self.is_empty() {
            return Ok(None);
        }
        let host = Arc::clone(host);
        let Self { all, finder } = self.clone();
        blocking(move || {
            let store = host.store();
            let since =
                since.map_or_else(|| store.ingest_bytes(&[]).map(|empty| empty.pin), |id| store.pin(id))?;
            let changes = store.changes(&since, &store.pin(target)?, &Meter::default())?;
            let total: u64 = changes.written().iter().map(|range| range.end - range.start).sum();
            // Each piece reaches into the next, for a secret that lies across their border.
            let mut buffer = vec![0; SCANNED_AT_ONCE_BYTES + finder.max_pattern_len()];
            for position in (0..total).step_by(SCANNED_AT_ONCE_BYTES) {
                let length = usize::try_from(total - position).unwrap_or(usize::MAX).min(buffer.len());
                changes.read_at(&mut buffer[..length], position)?;
                if let Some(found) = finder.find(&buffer[..length]) {
                    return Ok(Some(all[found.pattern().as_usize()].0.clone()));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Fails if [`Self::find_in`] finds one.
    pub(crate) async fn refuse_in(
        &self,
        host: &Arc<Host>,
        since: Option<ManifestId>,
        target: ManifestId,
        place: &'static str,
    ) -> Result<()> {
        self.find_in(host, since, target).await?.map_or(Ok(()), |name| Err(Error::Leak { name, place }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_redacted_alike_wherever_it_is_cut() {
        let secrets =
            [("A", "abababab"), ("B", "ababababcd")].map(|(name, value)| (name.into(), value.into()));
        let (secrets, output) = (Secrets::new(secrets.into()), b"x abababab ab ababababcd ababababababab.");
        for size in 1..=output.len() {
            let (mut pending, mut shown) = (Vec::new(), Vec::new());
            for chunk in output.chunks(size) {
                pending.extend(chunk);
                shown.extend(secrets.redact_so_far(&mut pending));
            }
            assert_eq!(
                String::from_utf8(shown).unwrap(),
                "x ${A} ab ${B} ${A}ababab.",
                "in chunks of {size}"
            );
        }
    }
}
