//! Typed access to a recipe's TOML, with errors that name the file, the line and the key.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use rewarm_conda::Versions;
use toml::de::{DeTable, DeValue};

use super::RecipeError;

pub(super) type Result<T> = std::result::Result<T, RecipeError>;

const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// A table with a fixed set of keys.
pub(super) struct Schema {
    pub(super) section: &'static str,
    pub(super) keys: &'static [&'static str],
}

pub(super) struct Document<'a> {
    text: &'a str,
    file: &'a str,
    root: DeValue<'a>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str, file: &'a str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| RecipeError::Syntax {
            file: file.to_owned(),
            line: line_at(text, error.span().map_or(0, |span| span.start)),
            problem: error.message().to_owned(),
        })?;
        Ok(Self { text, file, root: DeValue::Table(table.into_inner()) })
    }

    pub(super) fn root(&self) -> Value<'_> {
        Value { document: self, key: String::new(), offset: 0, value: &self.root }
    }
}

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// A value and its place in the document.
#[derive(Clone)]
pub(super) struct Value<'a> {
    document: &'a Document<'a>,
    /// Dotted, from the root.
    key: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Value<'a> {
    fn place(&self) -> (String, usize) {
        (self.document.file.to_owned(), line_at(self.document.text, self.offset))
    }

    /// An error whose `problem` continues a sentence that starts with the key.
    pub(super) fn refuse(&self, problem: impl Display) -> RecipeError {
        let (file, line) = self.place();
        RecipeError::Value { file, line, key: self.key.clone(), problem: problem.to_string() }
    }

    /// A table's keys and values, in the file's order.
    pub(super) fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let table = self.value.as_table();
        let table = table.ok_or_else(|| self.refuse(format!("must be a table, written [{}]", self.key)))?;
        let dot = if self.key.is_empty() { "" } else { "." };
        let mut entries: Vec<_> = table
            .iter()
            .map(|(name, value)| {
                let key = format!("{}{dot}{}", self.key, name.get_ref());
                (
                    name.get_ref().as_ref(),
                    Self { key, offset: name.span().start, value: value.get_ref(), ..*self },
                )
            })
            .collect();
        entries.sort_by_key(|(_, value)| value.offset);
        Ok(entries)
    }

    /// A table with only the keys of `schema`. A key of one of the `others` is reported as misplaced.
    pub(super) fn table(&self, schema: &Schema, others: &[&Schema]) -> Result<Table<'a>> {
        let entries = self.entries()?;
        let Some((name, value)) = entries.iter().find(|(name, _)| !schema.keys.contains(name)) else {
            return Ok(Table(entries));
        };
        let (file, line) = value.place();
        let key = (*name).to_owned();
        if let Some(other) = others.iter().find(|other| other.keys.contains(name)) {
            return Err(RecipeError::MisplacedKey { file, line, key, section: other.section });
        }
        let name = name.to_lowercase();
        let likeness =
            |key: &str| strsim::jaro_winkler(key, &name) + strsim::normalized_damerau_levenshtein(key, &name);
        let nearest = schema.keys.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        Err(RecipeError::UnknownKey { file, line, key, nearest: nearest.expect("every schema has keys") })
    }

    pub(super) fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items =
            self.value.as_array().ok_or_else(|| self.refuse(r#"must be a list, as in ["a", "b"]"#))?;
        let items = items.iter().map(|item| Self {
            offset: item.span().start,
            value: item.get_ref(),
            ..self.clone()
        });
        items.map(|item| read(&item)).collect()
    }

    pub(super) fn text(&self) -> Result<String> {
        match self.value.as_str() {
            None => Err(self.refuse("takes text in quotes")),
            Some(text) if text.contains('\0') => Err(self.refuse("cannot hold a NUL character")),
            Some(text) => Ok(text.to_owned()),
        }
    }

    pub(super) fn command(&self) -> Result<String> {
        let command = self.text()?;
        if command.trim().is_empty() { Err(self.refuse("has an empty command")) } else { Ok(command) }
    }

    pub(super) fn commands(&self) -> Result<Vec<String>> {
        self.list(Self::command)
    }

    /// One command, or a list of them.
    pub(super) fn command_or_commands(&self) -> Result<Vec<String>> {
        if self.value.is_array() { self.commands() } else { Ok(vec![self.command()?]) }
    }

    /// A whole number needs no quotes. Any other does, or 3.10 would be 3.1.
    pub(super) fn versions(&self) -> Result<Versions> {
        let text = self.integer().map(|number| number.to_string()).or_else(|_| self.text())?;
        text.parse().map_err(|problem| self.refuse(format!("is wrong: {problem}")))
    }

    pub(super) fn boolean(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.refuse("must be true or false, without quotes"))
    }

    pub(super) fn integer(&self) -> Result<i128> {
        let integer = self.value.as_integer();
        let integer =
            integer.and_then(|integer| i128::from_str_radix(integer.as_str(), integer.radix()).ok());
        integer.ok_or_else(|| self.refuse("must be a whole number, without quotes"))
    }

    pub(super) fn size_bytes(&self) -> Result<u64> {
        let with_unit = self.value.as_str().map(str::trim).filter(|text| text.ends_with(char::is_alphabetic));
        let size = with_unit.and_then(|text| text.parse::<ByteSize>().ok());
        Ok(size.ok_or_else(|| self.refuse(r#"must be a size with a unit, such as "512MiB" or "4GiB""#))?.0)
    }

    pub(super) fn duration(&self) -> Result<Duration> {
        match self.value.as_str().and_then(|text| humantime::parse_duration(text).ok()) {
            Some(duration) if duration > MAX_DURATION => Err(self.refuse("is over the limit of 7 days")),
            Some(duration) if !duration.is_zero() => Ok(duration),
            _ => Err(self.refuse(r#"must be a duration above zero, such as "90s" or "30m""#)),
        }
    }

    pub(super) fn user(&self) -> Result<String> {
        let user = self.text()?;
        self.check_name(&user).map(|()| user)
    }

    /// Refuses a name that is unsafe as a file name or as a program's argument.
    pub(super) fn check_name(&self, name: &str) -> Result<()> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if (1..=64).contains(&name.len()) && name.chars().all(is_allowed) && !name.starts_with(['.', '-']) {
            return Ok(());
        }
        Err(self.refuse(
            "needs a name of 1 to 64 letters, digits, '_', '.' and '-', not starting with '.' or '-'",
        ))
    }

    pub(super) fn environment(&self) -> Result<BTreeMap<String, String>> {
        let variable = |(name, value): (&str, Self)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(value.refuse("cannot be the name of an environment variable"));
            }
            Ok((name.to_owned(), value.text()?))
        };
        self.entries()?.into_iter().map(variable).collect()
    }
}

/// A table whose keys are all known. The default stands for one that the recipe leaves out.
#[derive(Default)]
pub(super) struct Table<'a>(Vec<(&'a str, Value<'a>)>);

impl<'a> Table<'a> {
    pub(super) fn get<T>(&self, key: &str, read: impl FnOnce(&Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.0.iter().find(|(name, _)| *name == key).map(|(_, value)| read(value)).transpose()
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| *name == key)
    }

    pub(super) fn or_default<T: Default>(
        &self,
        key: &str,
        read: impl FnOnce(&Value<'a>) -> Result<T>,
    ) -> Result<T> {
        self.get(key, read).map(Option::unwrap_or_default)
    }
}
