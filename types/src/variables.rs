//! Variables in text, and files of them as dotenv, Compose and `docker run` take them.
//!
//! The `dotenvy` crate is not used: it refuses a value with spaces, and empties a `$` that it cannot expand.

/// A mistake in a file of variables. The line itself is not quoted, since it may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct BadLine {
    /// Its number, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: &'static str,
}

/// Without a byte-order mark, and with Unix's line ends. A shell would take a CR for part of a word.
pub fn unix_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Replaces each `${...}` for whose inside `value` has one.
pub fn substitute(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let mut parts = text.split("${");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let replaced = part.split_once('}').and_then(|(inside, rest)| Some(value(inside)? + rest));
        result += &replaced.unwrap_or_else(|| format!("${{{part}"));
    }
    result
}

/// Each name with its value, in the file's order. A name that stands alone has none.
///
/// `${NAME}` is replaced if an earlier line has set `NAME`, except within single quotes.
pub fn parse_env_file(text: &str) -> Result<Vec<(String, Option<String>)>, BadLine> {
    let text = unix_text(text);
    let mut variables: Vec<(String, Option<String>)> = Vec::new();
    let mut lines = text.lines().enumerate();
    while let Some((index, line)) = lines.next() {
        let refuse = |problem| BadLine { line: index + 1, problem };
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export ").unwrap_or(line);
        let (name, rest) = line.split_once('=').map_or((line, None), |(name, rest)| (name, Some(rest)));
        let name = name.trim();
        if name.is_empty() || name.contains(char::is_whitespace) || line.contains('\0') {
            return Err(refuse("this is not NAME=VALUE"));
        }
        let Some(rest) = rest else {
            variables.push((name.to_owned(), None));
            continue;
        };
        let quote = rest.trim_start().chars().next().filter(|first| ['"', '\''].contains(first));
        let value = match quote {
            Some(quote) => {
                let pieces =
                    [&rest.trim_start()[1..]].into_iter().chain(lines.by_ref().map(|(_, line)| line));
                quoted(pieces, quote).map_err(refuse)?
            }
            None => rest.split(" #").next().unwrap_or_default().trim().to_owned(),
        };
        let earlier = |wanted: &str| variables.iter().rfind(|(name, _)| name == wanted)?.1.clone();
        let value = if quote == Some('\'') { value } else { substitute(&value, earlier) };
        variables.push((name.to_owned(), Some(value)));
    }
    Ok(variables)
}

/// Reads up to the closing `quote`, which may be on a later line.
fn quoted<'a>(lines: impl Iterator<Item = &'a str>, quote: char) -> Result<String, &'static str> {
    let mut value = String::new();
    for line in lines {
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            match character {
                _ if character == quote => {
                    let rest = characters.as_str().trim_start();
                    return if rest.is_empty() || rest.starts_with('#') {
                        Ok(value)
                    } else {
                        Err("there is text after the closing quote")
                    };
                }
                '\\' if quote == '"' => match characters.next() {
                    Some('n') => value.push('\n'),
                    Some(escaped @ ('"' | '\\')) => value.push(escaped),
                    other => value.extend(['\\'].into_iter().chain(other)),
                },
                _ => value.push(character),
            }
        }
        value.push('\n');
    }
    Err("its quote is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let text = "\u{feff}# comment\rexport A = two words # why\r\nB='${A} #'\r\nC=\"${A}\\n\\\"\r\nmore\"\r\nD=pa$s#${NONE}\r\nE\r\nF=";
        let expected = [
            ("A", Some("two words")),
            ("B", Some("${A} #")),
            ("C", Some("two words\n\"\nmore")),
            ("D", Some("pa$s#${NONE}")),
            ("E", None),
            ("F", Some("")),
        ];
        let expected = expected.map(|(name, value)| (name.to_owned(), value.map(str::to_owned)));
        assert_eq!(parse_env_file(text).unwrap(), expected);
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_not_quoted() {
        for text in ["A=1\nmy secret", "A=1\nB='secret\nC=2", "A=1\nB='a'secret"] {
            let mistake = parse_env_file(text).unwrap_err();
            assert!(mistake.line == 2 && !mistake.to_string().contains("secret"), "{mistake:?}");
        }
    }
}
