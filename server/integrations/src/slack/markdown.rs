//! A model's answer as the text of Slack's `markdown` block: formatted, but unable to mention anyone or disguise a link.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

/// The block takes 12,000 characters.
const MAX_CHARS: usize = 11_500;
const CUT_NOTICE: &str = "\n\n_The answer goes on in the session._";
/// Taking one link apart can reveal another. Text that still has one after this many rounds is not rendered.
const MAX_ROUNDS: usize = 8;
/// It has no width, and keeps Slack from recognizing a word.
const WORD_JOINER: char = '\u{2060}';
const GROUPS: [&str; 5] = ["here", "channel", "everyone", "group", "subteam"];

/// `None` if `markdown` cannot be made safe, and must be posted as plain text.
pub(super) fn for_block(markdown: &str) -> Option<String> {
    let mut kept_chars = MAX_CHARS;
    loop {
        let text = defused(&shortened(markdown, kept_chars))?;
        if text.chars().count() <= MAX_CHARS + CUT_NOTICE.len() {
            return Some(text);
        }
        // Escapes have made it longer.
        kept_chars = kept_chars * 3 / 4;
    }
}

fn events(markdown: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter()
}

/// The start of `markdown`, with any block of code that the cut has left open closed.
fn shortened(markdown: &str, max_chars: usize) -> String {
    let Some((limit, _)) = markdown.char_indices().nth(max_chars) else { return markdown.to_owned() };
    let end = markdown[..limit].rfind('\n').filter(|end| *end > limit / 2).unwrap_or(limit);
    let open = events(markdown).find(|(event, range)| {
        let is_fenced = matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))));
        // An indented block is in a list, which the notice ends.
        let is_at_top = range.start == 0 || markdown[..range.start].ends_with('\n');
        is_fenced && is_at_top && range.contains(&end)
    });
    let fence = open.map(|(_, range)| markdown[range].chars().take_while(|each| "`~".contains(*each)));
    let closing: String = fence.map(|fence| ['\n'].into_iter().chain(fence).collect()).unwrap_or_default();
    format!("{}{closing}{CUT_NOTICE}", &markdown[..end])
}

fn defused(markdown: &str) -> Option<String> {
    let mut text = markdown.to_owned();
    for _ in 0..MAX_ROUNDS {
        let next = without_tokens(&without_links(&text));
        if next == text {
            return Some(text);
        }
        text = next;
    }
    None
}

/// Writes each link and picture as its label and then its address, which Slack makes a link of as it stands.
fn without_links(markdown: &str) -> String {
    let mut text = String::new();
    let mut copied = 0;
    let mut events = events(markdown).peekable();
    while let Some((event, range)) = events.next() {
        let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else { continue };
        let mut label: Option<Range<usize>> = None;
        while let Some((_, inner)) = events.next_if(|(_, inner)| *inner != range && inner.start < range.end) {
            label = Some(label.map_or(inner.clone(), |label| label.start..label.end.max(inner.end)));
        }
        let label = label.map_or("", |label| &markdown[label]);
        text += markdown.get(copied..range.start).unwrap_or_default();
        text += &if label.is_empty() || label == &*dest_url {
            dest_url.to_string()
        } else {
            format!("{label} ({dest_url})")
        };
        // The range of a link such as `[label][]` ends before its empty brackets.
        copied = range.end + if markdown[range.end..].starts_with("[]") { "[]".len() } else { 0 };
    }
    text + &markdown[copied..]
}

/// Slack reads its own `<…>` tokens within Markdown too: mentions, and links with labels.
fn without_tokens(markdown: &str) -> String {
    let is_code = |event: &Event<'_>| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let mut code = events(markdown).filter(|(event, _)| is_code(event)).map(|(_, range)| range).peekable();
    let mut text = String::new();
    for (at, each) in markdown.char_indices() {
        while code.next_if(|range| range.end <= at).is_some() {}
        let is_in_code = code.peek().is_some_and(|range| range.contains(&at));
        let rest = &markdown[at + each.len_utf8()..];
        match each {
            // Code would show an entity as it is written.
            '<' if is_in_code && starts_token(rest) => text.extend([each, WORD_JOINER]),
            '<' if !is_in_code => {
                let backslashes = text.len() - text.trim_end_matches('\\').len();
                text.truncate(text.len() - backslashes % 2);
                text += "&lt;";
            }
            '@' if !is_in_code && names_group(rest) => text.extend([each, WORD_JOINER]),
            _ => text.push(each),
        }
    }
    text
}

/// Whether what follows a `<` is a mention, or a link with a label.
fn starts_token(rest: &str) -> bool {
    let word =
        rest.split(|each: char| each.is_whitespace() || "<>".contains(each)).next().unwrap_or_default();
    let is_link = word.starts_with(char::is_alphabetic)
        && word.split_once('|').is_some_and(|(target, _)| target.contains(':'));
    is_link || word.starts_with(['@', '#']) || word.strip_prefix('!').is_some_and(names_group)
}

fn names_group(text: &str) -> bool {
    GROUPS.iter().any(|group| text.starts_with(group))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_and_code_stay_as_they_are() {
        let answer = "# Done\n\n**Bold**, `Vec<u8>` and a@b.test\n\n- [ ] one\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n\
                      ```html\n<!DOCTYPE html> [a](b) @here\n```\n\n> See https://a.test/?b&c";
        assert_eq!(for_block(answer).unwrap(), answer);
    }

    #[test]
    fn nobody_is_mentioned_and_each_link_shows_its_address() {
        for (written, shown) in [
            ("Hi <!channel> <@U1> a \\< b @here", "Hi &lt;!channel> &lt;@U1> a &lt; b @\u{2060}here"),
            ("`<!here>` `<https://a.test|b c>`", "`<\u{2060}!here>` `<\u{2060}https://a.test|b c>`"),
            (
                "[the **fix**](https://a.test) ![](https://b.test)",
                "the **fix** (https://a.test) https://b.test",
            ),
            ("<https://a.test> <https://a.test|b c>", "https://a.test &lt;https://a.test|b c>"),
            ("[[a](b)](c) [![d](e)](f)", "a (b) (c) d (e) (f)"),
            ("<div>\n[a](b)\n</div>", "&lt;div>\na (b)\n&lt;/div>"),
            (
                "[a][b] [b][]\n\n[b]: https://a.test",
                "a (https://a.test) b (https://a.test)\n\n[b]: https://a.test",
            ),
            ("[a](&lt;!here&gt;)", "a (&lt;!here>)"),
        ] {
            assert_eq!(for_block(written).unwrap(), shown);
        }
        assert_eq!(for_block(&format!("{}a{}", "[".repeat(20), "](b)".repeat(20))), None);
    }

    #[test]
    fn a_long_answer_fits_the_block_and_says_that_it_goes_on() {
        let code = for_block(&format!("Log:\n\n````\n{}````", "ä line\n".repeat(5000))).unwrap();
        assert!(code.ends_with(&format!("ä line\n````{CUT_NOTICE}")));
        for text in [code, for_block(&"a < ".repeat(5000)).unwrap()] {
            assert!((8000..12_000).contains(&text.chars().count()) && text.ends_with(CUT_NOTICE));
        }
    }
}
