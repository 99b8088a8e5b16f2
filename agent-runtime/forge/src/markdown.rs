//! Others' text, on its way into Markdown.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

/// Keeps the formatting, and makes text of all that acts: HTML, pictures, which call a server, and mentions.
pub fn inert(markdown: &str) -> String {
    let mut code = Vec::new();
    let mut images = Vec::new();
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        match event {
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => code.push(range),
            Event::Start(Tag::Image { .. }) => images.push(range.start),
            _ => {}
        }
    }
    let mut text = String::new();
    let mut code = code.into_iter().peekable();
    for (at, each) in markdown.char_indices() {
        while code.next_if(|range| range.end <= at).is_some() {}
        match each {
            _ if code.peek().is_some_and(|range| range.contains(&at)) => text.push(each),
            '<' => text += "&lt;",
            '@' if !text.ends_with(|last: char| last.is_ascii_alphanumeric()) => text += "@\u{2060}",
            '!' if images.binary_search(&at).is_ok() => text += "\\!",
            _ => text.push(each),
        }
    }
    // A block that was left open would swallow what follows, and text that was HTML may be read anew.
    let followed = format!("{text}\n\nend");
    let events: Vec<_> = Parser::new(&followed).collect();
    let acts = |event: &Event<'_>| {
        matches!(event, Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }))
    };
    let swallows = events.last() != Some(&Event::End(TagEnd::Paragraph));
    if swallows || events.iter().any(acts) { fenced(markdown) } else { text }
}

/// What a reader of the rendered page can see of `markdown`. It lacks HTML comments, the definitions of links, and
/// characters that have no width, any of which could carry instructions that no reviewer has read.
pub fn visible(markdown: &str) -> String {
    let parser = Parser::new(markdown);
    let definitions = parser.reference_definitions().iter().map(|(_, definition)| definition.span.clone());
    let mut hidden: Vec<_> = definitions.collect();
    for (event, range) in parser.into_offset_iter() {
        if matches!(event, Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_)) {
            for (at, _) in markdown[range.clone()].match_indices("<!--") {
                let start = range.start + at;
                let length = markdown[start..].find("-->").map(|length| length + "-->".len());
                hidden.push(start..length.map_or(markdown.len(), |length| start + length));
            }
        }
    }
    hidden.sort_by_key(|range| range.start);
    let mut text = String::new();
    let mut shown_from = 0;
    for range in hidden {
        text += markdown.get(shown_from..range.start).unwrap_or_default();
        shown_from = shown_from.max(range.end);
    }
    text += &markdown[shown_from..];
    text.replace(|each| matches!(each, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}'), "")
}

/// Any text as one block of code.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|each| each != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_and_code_stay_and_nothing_acts() {
        let plain = "**Done.** See `a<b @c`, a@b.test and [this](https://a.test).\n\n```\n<b> @d\n```";
        assert_eq!(inert(plain), plain);
        assert_eq!(inert("<img src=x> @all ![a](b)"), "&lt;img src=x> @\u{2060}all \\![a](b)");
        for hostile in ["<!--\n```", "~~~\nopen", "<div>\n![a](b)\n</div>", "<div>\n```", "[a]: b\n\n![a]"] {
            let followed = format!("{}\n\n# After", inert(hostile));
            let events: Vec<_> = Parser::new(&followed).collect();
            assert!(matches!(events.last(), Some(Event::End(TagEnd::Heading(_)))), "{followed}");
            let acts = |event: &Event<'_>| matches!(event, Event::Html(_) | Event::Start(Tag::Image { .. }));
            assert!(!events.iter().any(acts), "{followed}");
        }
    }

    #[test]
    fn what_a_page_hides_is_left_out_and_code_stays() {
        for (written, shown) in [
            ("a <!-- secret --> b", "a  b"),
            ("a\n\n<!--\nsecret\n\nmore\n-->\nb", "a\n\n\nb"),
            ("a\n\n<div><!-- never closed\n\nsecret", "a\n\n<div>"),
            ("a\n\n[//]: # (secret)", "a\n\n"),
            ("a\u{e0073}\u{200b}b", "ab"),
            ("`<!-- x -->`\n\n```\n<!-- y -->\n```", "`<!-- x -->`\n\n```\n<!-- y -->\n```"),
        ] {
            assert_eq!(visible(written), shown);
        }
    }
}
