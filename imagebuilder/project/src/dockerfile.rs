//! Finds the images that a Dockerfile starts from, so that the host can fetch them with its own credentials.
//! Everything else in the file is the builder's to read.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::recipe::{MAX_RECIPE_BYTES, normal_text};
use crate::{Dockerfile, Repository};

/// A Dockerfile that needs no registry.
#[derive(Debug, PartialEq, Eq)]
pub struct LocalDockerfile {
    /// Each line is where it was, so the builder's messages hold for the original.
    pub text: String,
    /// Each image's reference, and the tag that stands for it in the text.
    pub parents: Vec<(String, String)>,
}

impl Repository {
    /// Reads a committed Dockerfile.
    pub fn dockerfile(&self, Dockerfile { path, args, .. }: &Dockerfile) -> Result<LocalDockerfile> {
        let bytes = self.tree()?.read(path.trim_start_matches("./"), MAX_RECIPE_BYTES + 1)?;
        let bytes = bytes.ok_or_else(|| Error::NoDockerfile(path.clone()))?;
        Ok(localize(&normal_text(&bytes, path)?, args))
    }
}

#[derive(Default)]
struct Scope {
    /// The `ARG`s before the first `FROM`.
    variables: BTreeMap<String, String>,
    /// One name for each stage so far, which may be empty.
    stages: Vec<String>,
    parents: Vec<(String, String)>,
}

fn localize(text: &str, args: &BTreeMap<String, String>) -> LocalDockerfile {
    let platform = [("PLATFORM", "linux/amd64"), ("OS", "linux"), ("ARCH", "amd64")];
    let given = ["BUILD", "TARGET"]
        .iter()
        .flat_map(|side| platform.map(|(name, value)| (format!("{side}{name}"), value.to_owned())));
    let mut scope = Scope { variables: given.collect(), ..Scope::default() };
    let mut lines = text.lines();
    let mut local = Vec::new();
    let is_skipped = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    while let Some(line) = lines.next() {
        if is_skipped(line) {
            // That directive has the builder fetch a parser. Its own knows the same syntax.
            let is_syntax = line.replace([' ', '\t'], "").to_lowercase().starts_with("#syntax=");
            local.push(if is_syntax { "#" } else { line }.to_owned());
            continue;
        }
        let mut parts = vec![line];
        let mut joined = line.trim_end().to_owned();
        while joined.ends_with('\\')
            && let Some(next) = lines.next()
        {
            parts.push(next);
            if !is_skipped(next) {
                joined.pop();
                joined += next.trim_end();
            }
        }
        let replacement = scope.follow(&joined, args);
        let mut parts: Vec<String> = parts.into_iter().map(str::to_owned).collect();
        if let Some((old, new)) = replacement
            && let Some(part) = parts.iter_mut().find(|part| part.split_whitespace().any(|word| word == old))
        {
            let mut words: Vec<_> = part.split_whitespace().collect();
            words.iter_mut().filter(|word| **word == old).take(1).for_each(|word| *word = &new);
            *part = words.join(" ");
        }
        local.extend(parts);
        for end in joined.split_whitespace().filter_map(here_document) {
            for line in lines.by_ref() {
                local.push(line.to_owned());
                if line.trim_start_matches('\t') == end {
                    break;
                }
            }
        }
    }
    LocalDockerfile { text: local.join("\n") + "\n", parents: scope.parents }
}

/// The line that ends the here-document that `word` opens.
fn here_document(word: &str) -> Option<&str> {
    let end = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
    let end = end.trim_start_matches('-').trim_matches(['"', '\'']);
    end.starts_with(|c: char| c.is_alphabetic() || c == '_').then_some(end)
}

impl Scope {
    /// Returns a word of the instruction that names an image, and what to write in its place.
    fn follow(&mut self, instruction: &str, args: &BTreeMap<String, String>) -> Option<(String, String)> {
        let (keyword, rest) = instruction.trim_start().split_once(char::is_whitespace)?;
        match &*keyword.to_ascii_uppercase() {
            "ARG" if self.stages.is_empty() => {
                for word in shlex::split(rest)? {
                    let (name, default) = word.split_once('=').unwrap_or((&word, ""));
                    let value = args.get(name).cloned().unwrap_or_else(|| self.expand(default));
                    if !value.is_empty() {
                        self.variables.insert(name.to_owned(), value);
                    }
                }
                None
            }
            "FROM" => {
                let mut words = rest.split_whitespace().filter(|word| !word.starts_with("--"));
                let image = words.next()?;
                let tag = self.tag_of(image);
                self.stages.push(words.nth(1).unwrap_or_default().to_lowercase());
                Some((image.to_owned(), tag?))
            }
            "COPY" => {
                let mut options = rest.split_whitespace().take_while(|word| word.starts_with("--"));
                let image = options.find_map(|word| word.strip_prefix("--from="))?;
                Some((format!("--from={image}"), format!("--from={}", self.tag_of(image)?)))
            }
            _ => None,
        }
    }

    /// `None` if `word` is a stage, or nothing at all.
    fn tag_of(&mut self, word: &str) -> Option<String> {
        let image = self.expand(word.trim_matches(['"', '\'']));
        let is_stage = self.stages.contains(&image.to_lowercase()) || image.parse::<usize>().is_ok();
        if is_stage || image.is_empty() || image == "scratch" {
            return None;
        }
        let tag = format!("localhost/parent:{:.16}", blake3::hash(image.as_bytes()).to_hex().as_str());
        if self.parents.iter().all(|(known, _)| *known != image) {
            self.parents.push((image, tag.clone()));
        }
        Some(tag)
    }

    /// Knows `$NAME`, `${NAME}`, `${NAME:-DEFAULT}` and `${NAME:+OTHER}`.
    fn expand(&self, text: &str) -> String {
        let Some((before, rest)) = text.split_once('$') else { return text.to_owned() };
        let end_of_name =
            |text: &str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
        let (inside, after) = match rest.strip_prefix('{') {
            Some(rest) => {
                let mut depth = 1;
                let end = rest.find(|c| {
                    depth += i32::from(c == '{') - i32::from(c == '}');
                    depth == 0
                });
                end.map_or((rest, ""), |end| (&rest[..end], &rest[end + 1..]))
            }
            None => rest.split_at(end_of_name(rest)),
        };
        let (name, modifier) = inside.split_at(end_of_name(inside));
        let value = match (self.variables.get(name), modifier.trim_start_matches(':').split_at_checked(1)) {
            (None, Some(("-", other))) | (Some(_), Some(("+", other))) => self.expand(other),
            (value, _) => value.cloned().unwrap_or_default(),
        };
        [before, &value, &self.expand(after)].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_told_from_stages_and_from_text_that_only_looks_like_an_instruction() {
        let text = "# syntax=docker/dockerfile:1\nARG VERSION=\"3.12\" FLAVOUR\nARG BASE=python:${VERSION}\n\
            from --platform=$BUILDPLATFORM \\\n# why\n  $BASE${FLAVOUR:+-${FLAVOUR}} as Build\n\
            RUN python3 <<-'END'\nfrom os import path\n\tEND\nFROM ${NONE:-scratch}\nCOPY --from=build /a /a\n\
            COPY --from=0 /b /b\nCOPY --link --from=example.com/uv:1 /uv /uv\nFROM build\n";
        let local = localize(text, &[("FLAVOUR".to_owned(), "slim".to_owned())].into());
        let [(python, first), (uv, second)] = &local.parents[..] else { panic!("{local:?}") };
        assert_eq!([python, uv], ["python:3.12-slim", "example.com/uv:1"]);
        let expected = text
            .replace("# syntax=docker/dockerfile:1", "#")
            .replace("  $BASE${FLAVOUR:+-${FLAVOUR}}", first)
            .replace("example.com/uv:1", second);
        assert_eq!(local.text, expected);
    }
}
