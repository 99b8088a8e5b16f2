//! Keeping secrets out of the log, and so out of all that is derived from it.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};

/// A shorter value would be found in ordinary text.
const MIN_SECRET_BYTES: usize = 6;
pub(crate) const MAX_SECRET_BYTES: usize = 16 << 10;

/// Replaces each secret with `${NAME}`.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    /// From each value to what stands for it.
    secrets: BTreeMap<String, String>,
    finder: Option<AhoCorasick>,
}

impl Redactor {
    /// Takes pairs of a name and a value. Each is also found as it would be written in a JSON string.
    pub(crate) fn add<'a, 'b>(&mut self, secrets: impl IntoIterator<Item = (&'a str, &'b str)>) {
        let count = self.secrets.len();
        for (name, value) in secrets.into_iter().filter(|(_, value)| value.len() >= MIN_SECRET_BYTES) {
            let quoted = crate::to_json(&value);
            for form in [value, &quoted[1..quoted.len() - 1]] {
                self.secrets.insert(form.to_owned(), format!("${{{name}}}"));
            }
        }
        if self.secrets.len() > count {
            let finder =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(self.secrets.keys());
            self.finder = Some(finder.expect("secrets are few and short"));
        }
    }

    pub(crate) fn redact(&self, text: &mut String) {
        if let Some(finder) = self.finder.as_ref().filter(|finder| finder.is_match(&**text)) {
            *text = finder.replace_all(text, &self.secrets.values().collect::<Vec<_>>());
        }
    }

    /// Redact before cutting a text, or a part of a secret could be left.
    pub(crate) fn text_of(&self, bytes: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        self.redact(&mut text);
        text
    }

    pub(crate) fn redact_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let names: Vec<_> = self.secrets.values().collect();
        self.finder.as_ref().map_or_else(|| bytes.to_vec(), |finder| finder.replace_all_bytes(bytes, &names))
    }

    /// How much of an output that may go on can be redacted now. The rest may be the start of a secret.
    pub(crate) fn settled_length(&self, bytes: &[u8]) -> usize {
        let starts = self.secrets.keys().filter_map(|secret| {
            let earliest = bytes.len().saturating_sub(secret.len() - 1);
            (earliest..bytes.len()).find(|start| secret.as_bytes().starts_with(&bytes[*start..]))
        });
        let Some(length) = starts.min() else { return bytes.len() };
        // A cut within a whole secret would leave its first part unrecognised.
        let mut whole = self.finder.iter().flat_map(|finder| finder.find_iter(bytes));
        whole.find(|secret| secret.range().contains(&length)).map_or(length, |secret| secret.start())
    }

    /// Whether `text` has what stands for a secret.
    pub(crate) fn has_stand_in(&self, text: &str) -> bool {
        self.secrets.values().any(|stand_in| text.contains(stand_in))
    }

    /// What stands for a secret that `before` has, if `after` has that in its place.
    pub(crate) fn stand_in_written(&self, before: &[u8], after: &str) -> Option<&str> {
        let names: Vec<_> = self.secrets.values().collect();
        let mut found =
            self.finder.as_ref()?.find_iter(before).map(|secret| names[secret.pattern().as_usize()].as_str());
        found.find(|stand_in| after.contains(stand_in))
    }

    /// What stands for the first secret in `bytes`.
    pub(crate) fn find(&self, bytes: &[u8]) -> Option<&str> {
        self.secrets.values().nth(self.finder.as_ref()?.find(bytes)?.pattern().as_usize()).map(String::as_str)
    }
}

/// The start and the end of `text`, if all of it is longer than `limit` bytes.
pub(crate) fn abridged(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(limit / 3);
    let tail = text.ceil_char_boundary(text.len() - limit * 2 / 3);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_secret_wins_and_its_json_form_is_found_too() {
        let mut redactor = Redactor::default();
        redactor.add([("SHORT", "abc"), ("A", "hunter2"), ("B", "hunter2\"more")]);
        let text = redactor.text_of(br#"abc hunter2 hunter2"more {"b":"hunter2\"more"}"#);
        assert_eq!(text, r#"abc ${A} ${B} {"b":"${B}"}"#);
        assert_eq!((redactor.find(b"+x = hunter2"), redactor.find(b"hunter")), (Some("${A}"), None));
    }

    #[test]
    fn an_output_is_redacted_the_same_however_it_comes_in_pieces() {
        let mut redactor = Redactor::default();
        redactor.add([("A", "abcdabc"), ("B", "bcdefgh")]);
        let output = b"x abcdabcdabc abcdefgh abcdab!";
        for size in 1..output.len() {
            let (mut held, mut shown) = (Vec::new(), String::new());
            for piece in output.chunks(size) {
                held.extend(piece);
                let settled: Vec<_> = held.drain(..redactor.settled_length(&held)).collect();
                shown += &redactor.text_of(&settled);
            }
            assert_eq!(shown, "x ${A}dabc a${B} abcdab!", "in pieces of {size}");
        }
    }
}
