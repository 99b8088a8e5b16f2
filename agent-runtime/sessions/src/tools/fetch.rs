//! Reading a web page. The guest fetches it, so its network policy applies and the host reaches nothing new.

use html5gum::{DefaultEmitter, Token, Tokenizer};
use serde::Deserialize;

use super::shell::denials;
use super::{Done, Tools, invalid};
use crate::Result;

const MAX_PAGE_BYTES: usize = 4 << 20;
const MAX_SHOWN_BYTES: usize = 32 << 10;

/// Prints the body, and then a line with the status and the content's type.
const FETCH: &str = r#"command -v curl >/dev/null || { echo 'the VM has no curl' >&2; exit 1; }
exec curl -sSLg --compressed --max-time 60 --proto =http,https --proto-redir =http,https \
    -H 'Accept: text/markdown, text/html;q=0.9, */*;q=0.8' -w '\n%{http_code} %{content_type}' --url "$1""#;

/// Elements whose content is not the page's text.
const HIDDEN: [&str; 5] = ["script", "style", "svg", "template", "noscript"];
/// Elements that start a new line.
const BLOCKS: [&str; 16] = [
    "p",
    "div",
    "br",
    "tr",
    "ul",
    "ol",
    "dt",
    "dd",
    "table",
    "section",
    "article",
    "header",
    "footer",
    "nav",
    "title",
    "blockquote",
];

#[derive(Deserialize)]
pub(super) struct Fetch {
    url: String,
    offset: Option<usize>,
}

impl Tools {
    pub(super) async fn fetch(&self, Fetch { url, offset }: Fetch) -> Result<Done> {
        let vm = self.turn_vm.readable().await?;
        let ran = vm.attempt(FETCH, &[&url], &[], MAX_PAGE_BYTES).await?;
        let denied = denials(&vm);
        match ran.status {
            0 => {}
            u8::MAX => return Err(invalid("the page is larger than 4 MiB; download it with the shell")),
            _ => return Err(invalid(format!("{}\n{denied}", ran.stderr).trim_end())),
        }
        let printed = String::from_utf8_lossy(&ran.stdout);
        let (body, last_line) = printed.rsplit_once('\n').unwrap_or_default();
        let (status, kind) = last_line.split_once(' ').unwrap_or_default();
        if body.contains('\0') {
            return Err(invalid(format!("it is {kind:.100}, and not text; download it with the shell")));
        }
        let mut text = if kind.contains("html") { text_of(body) } else { body.to_owned() };
        self.work.log.redactor().redact(&mut text);
        let start = text.floor_char_boundary(offset.unwrap_or(0));
        let end = text.floor_char_boundary(start + MAX_SHOWN_BYTES);
        let rest = if end < text.len() {
            format!("\n[The page goes on at offset {end}, of {}.]", text.len())
        } else {
            String::new()
        };
        let shown = format!("{denied}[status {status:.3}]\n{}{rest}", &text[start..end]);
        Ok(Done { is_error: !status.starts_with('2'), ..Done::saying(shown) })
    }
}

/// A page's text, with its headings, lists, links and code marked as in Markdown. No tree is built, since a hostile page
/// could make that take hours.
fn text_of(html: &str) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut page = Page::default();
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
        match token {
            Token::StartTag(tag) if !tag.self_closing || *tag.name == *b"br" => {
                let link =
                    tag.attributes.get(&b"href"[..]).map(|link| String::from_utf8_lossy(link).into_owned());
                page.open(&String::from_utf8_lossy(&tag.name), link);
            }
            Token::EndTag(tag) => page.close(&String::from_utf8_lossy(&tag.name)),
            Token::String(text) => page.add(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    page.text.trim().to_owned()
}

#[derive(Default)]
struct Page {
    text: String,
    hidden_depth: usize,
    is_in_code: bool,
    /// The target of the link that is open.
    link: Option<String>,
}

impl Page {
    fn open(&mut self, name: &str, link: Option<String>) {
        match name {
            _ if HIDDEN.contains(&name) => self.hidden_depth += 1,
            _ if self.hidden_depth > 0 => {}
            "a" if !self.is_in_code => {
                self.link = link.filter(|link| !link.starts_with('#'));
                self.text.extend(self.link.as_ref().map(|_| '['));
            }
            "pre" => {
                self.start_line("```\n");
                self.is_in_code = true;
            }
            "li" => self.start_line("- "),
            "td" | "th" => self.text += "| ",
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.start_line("\n# "),
            _ if BLOCKS.contains(&name) => self.start_line(""),
            _ => {}
        }
    }

    fn close(&mut self, name: &str) {
        match name {
            _ if HIDDEN.contains(&name) => self.hidden_depth = self.hidden_depth.saturating_sub(1),
            _ if self.hidden_depth > 0 => {}
            "a" => self.text.extend(self.link.take().map(|link| format!("]({link:.300})"))),
            "pre" => {
                self.is_in_code = false;
                self.start_line("```\n");
            }
            "td" | "th" => self.add(" "),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.start_line(""),
            _ if BLOCKS.contains(&name) => self.start_line(""),
            _ => {}
        }
    }

    fn start_line(&mut self, marker: &str) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        if !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += marker;
    }

    fn add(&mut self, text: &str) {
        for each in text.chars().filter(|_| self.hidden_depth == 0) {
            if self.is_in_code || !each.is_whitespace() {
                self.text.push(each);
            } else if !self.text.ends_with([' ', '\n']) {
                self.text.push(' ');
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_its_headings_links_lists_and_code_and_loses_its_scripts() {
        let html = "<title>API</title><script>if (a<b) x('</p>')</script><h2>Use <a href='#use'>it</a></h2><p>See\n  the \
            <a href='/ref?a&amp;b'>reference</a> &amp; more.<ul><li>One<li>Two</ul><pre>if a &lt; b:\n    go()</pre>";
        let expected = "API\n\n# Use it\nSee the [reference](/ref?a&b) & more.\n- One\n- Two\n```\nif a < b:\n    go()\n```";
        assert_eq!(text_of(html), expected);
    }
}
