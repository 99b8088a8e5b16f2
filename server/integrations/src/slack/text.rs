//! Between Slack's markup and plain text.

/// Slack cuts a message at 40,000 characters, and advises 4,000.
const MAX_CHARS: usize = 3500;

/// Mentions and labelled links are written with these three, so without them any text is only text.
pub(super) fn escaped(text: &str) -> String {
    let ending = if text.chars().count() > MAX_CHARS { "…" } else { "" };
    format!("{text:.MAX_CHARS$}{ending}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(super) fn link(url: &str, label: &str) -> String {
    format!("<{}|{label}>", escaped(url).replace('|', "%7C"))
}

/// A message's text as it was typed.
pub(super) fn plain(markup: &str) -> String {
    let mut parts = markup.split('<');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (inner, rest) = part.split_once('>').unwrap_or(("", part));
        text += &match inner.split_once('|') {
            // Slack makes a link of anything like a host's name, such as `main.rs`.
            Some((target, label)) if !label.is_empty() && target.ends_with(label) => label.to_owned(),
            Some((target, label)) => format!("{label} ({target})"),
            None => inner.to_owned(),
        };
        text += rest;
    }
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_becomes_what_was_typed_and_text_cannot_become_markup() {
        let markup = "a &lt;b&gt; &amp;lt; in <http://main.rs|main.rs>, <https://a.test/x?y&amp;z>, <https://b.test|this>";
        assert_eq!(plain(markup), "a <b> &lt; in main.rs, https://a.test/x?y&z, this (https://b.test)");
        assert_eq!(escaped("<!channel> &lt;"), "&lt;!channel&gt; &amp;lt;");
    }
}
