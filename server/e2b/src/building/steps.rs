//! A template's definition as the SDKs send it, checked before anything runs.

use std::collections::BTreeMap;
use std::fmt;

use rewarm_api::Code;
use rewarm_daemon::http::Body;
use rewarm_daemon::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::creation::Rest;
use crate::unsupported;

const MAX_STEPS: usize = 500;
/// Linux takes no longer an argument than 128 KiB, and a little is added to a command.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

/// What a template starts from.
pub(super) enum Origin {
    /// Whatever a sandbox can start from.
    Template(String),
    /// An OCI image.
    Image(String),
}

pub(super) struct Definition {
    pub(super) origin: Origin,
    /// Whether even the base is made anew.
    pub(super) skips_cache: bool,
    pub(super) steps: Vec<Step>,
    pub(super) start_command: Option<String>,
    pub(super) ready_command: Option<String>,
}

pub(super) struct Step {
    pub(super) action: Action,
    pub(super) skips_cache: bool,
}

/// All of it goes into the key of the step's layer.
#[derive(Debug, PartialEq, Serialize)]
pub(super) enum Action {
    Run { command: String, user: Option<String> },
    Copy(Files),
    Env(Vec<(String, String)>),
    Workdir(String),
    User(String),
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Files {
    /// A path or a pattern in the client's folder.
    pub(super) source: String,
    pub(super) target: String,
    pub(super) owner: Option<String>,
    pub(super) mode: Option<String>,
    /// Names the upload.
    pub(super) hash: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SentDefinition {
    from_image: Option<String>,
    from_template: Option<String>,
    force: Option<bool>,
    steps: Option<Vec<SentStep>>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SentStep {
    #[serde(rename = "type")]
    kind: String,
    args: Option<Vec<String>>,
    files_hash: Option<String>,
    force: Option<bool>,
}

impl Definition {
    pub(super) fn parse(body: &Body) -> Result<Self> {
        let sent: SentDefinition = body.json()?;
        sent.rest.refuse()?;
        let steps = sent.steps.unwrap_or_default();
        if steps.len() > MAX_STEPS {
            return Err(Error::new(Code::TooLarge, format!("a template may have {MAX_STEPS} steps")));
        }
        let arguments = steps.iter().flat_map(|step| step.args.iter().flatten());
        for text in arguments.chain(&sent.start_cmd).chain(&sent.ready_cmd) {
            if text.len() > MAX_ARGUMENT_BYTES {
                let message = format!(
                    "a command or a value is larger than {} KiB, the limit",
                    MAX_ARGUMENT_BYTES >> 10
                );
                return Err(Error::new(Code::TooLarge, message));
            } else if text.contains('\0') {
                return Err(Error::malformed("a command or a value has a NUL"));
            }
        }
        let origin = match (given(sent.from_template), given(sent.from_image)) {
            (Some(template), None) => Origin::Template(template),
            (None, Some(image)) => Origin::Image(image),
            _ => return Err(Error::malformed("a template starts from either `fromImage` or `fromTemplate`")),
        };
        Ok(Self {
            origin,
            skips_cache: sent.force == Some(true),
            steps: steps.into_iter().map(Step::parse).collect::<Result<_>>()?,
            start_command: given(sent.start_cmd),
            ready_command: given(sent.ready_cmd),
        })
    }
}

/// The SDKs send an empty text for what the user left out.
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

impl Step {
    fn parse(sent: SentStep) -> Result<Self> {
        let kind = sent.kind.to_uppercase();
        let arguments = sent.args.unwrap_or_default();
        let wrong = |problem: &str| Error::malformed(format!("a step {kind:.20} {problem}"));
        let optional = |index: usize| given(arguments.get(index).cloned());
        let required = |index: usize| optional(index).ok_or_else(|| wrong("lacks an argument"));
        let action = match &*kind {
            "RUN" => Action::Run { command: required(0)?, user: optional(1) },
            "WORKDIR" => Action::Workdir(required(0)?),
            "USER" => Action::User(required(0)?),
            "COPY" | "ADD" => Action::Copy(Files {
                source: required(0)?,
                target: required(1)?,
                owner: optional(2),
                mode: optional(3),
                hash: sent.files_hash.ok_or_else(|| wrong("has no `filesHash`"))?,
            }),
            "ENV" | "ARG" => {
                let (pairs, rest) = arguments.as_chunks();
                if !rest.is_empty() || pairs.iter().any(|[name, _]| name.is_empty() || name.contains('=')) {
                    return Err(wrong("takes names, which have no `=`, each followed by its value"));
                }
                Action::Env(pairs.iter().map(|[name, value]| (name.clone(), value.clone())).collect())
            }
            _ => return Err(unsupported(&format!("the step {kind:.20}"))),
        };
        Ok(Self { action, skips_cache: sent.force == Some(true) })
    }
}

/// For the log. Variables' values are left out, since they are often secrets.
impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { command, .. } => write!(formatter, "RUN {command}"),
            Self::Copy(files) => write!(formatter, "COPY {} {}", files.source, files.target),
            Self::Env(pairs) => {
                write!(formatter, "ENV {}", Vec::from_iter(pairs.iter().map(|(name, _)| &**name)).join(" "))
            }
            Self::Workdir(path) => write!(formatter, "WORKDIR {path}"),
            Self::User(user) => write!(formatter, "USER {user}"),
        }
    }
}

impl Files {
    /// The file or the folder in the archive that is copied: the source, up to its first part that is a pattern.
    pub(super) fn root(&self) -> String {
        let is_plain = |part: &&str| !part.contains(['*', '?', '[', '{']);
        Vec::from_iter(self.source.split('/').take_while(is_plain)).join("/")
    }
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-DEFAULT}` as a shell would. `\$` is a dollar, and nothing is run.
pub(super) fn expand(mut text: &str, variables: &BTreeMap<String, String>) -> String {
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        let braced = after.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = after.split_at(after.find(|letter| !is_in_name(letter)).unwrap_or(after.len()));
        let (before, replacement, rest) = match (before.strip_suffix('\\'), braced) {
            (Some(before), _) => (before, "$", after),
            (None, Some((inside, rest))) => match inside.split_once(":-") {
                Some((name, default)) if value(name).is_empty() => (before, default, rest),
                Some((name, _)) => (before, value(name), rest),
                None => (before, value(inside), rest),
            },
            _ if name.is_empty() || name.starts_with(|first: char| first.is_ascii_digit()) => {
                (before, "$", after)
            }
            _ => (before, value(name), rest),
        };
        expanded.extend([before, replacement]);
        text = rest;
        // A value that repeats others could otherwise double with each step.
        if expanded.len() > MAX_ARGUMENT_BYTES {
            break;
        }
    }
    expanded + text
}

/// Refuses variables that no command could be started with.
pub(super) fn check_size(variables: &BTreeMap<String, String>) -> Result<()> {
    if variables.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ARGUMENT_BYTES {
        let message =
            format!("the variables are larger than {} KiB together, the limit", MAX_ARGUMENT_BYTES >> 10);
        return Err(Error::new(Code::TooLarge, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn values_are_expanded_and_never_run() {
        let variables = BTreeMap::from([("PATH".to_owned(), "/bin".to_owned())]);
        for (text, expanded) in [
            ("/opt:$PATH:${PATH}x", "/opt:/bin:/binx"),
            ("$UNSET|${UNSET:-a}|${PATH:-a}", "|a|/bin"),
            (r"\$PATH $ $5 $(id) `id` ${open é$", "$PATH $ $5 $(id) `id` ${open é$"),
        ] {
            assert_eq!(expand(text, &variables), expanded);
        }
    }

    #[test]
    fn a_definition_that_cannot_be_built_is_refused_with_its_cause() {
        let refusal = |definition: Value| {
            Definition::parse(&Body(definition.to_string().into())).err().unwrap().message
        };
        let with = |step: Value| refusal(json!({ "fromTemplate": "base", "steps": [step] }));
        assert!(refusal(json!({})).contains("either `fromImage` or `fromTemplate`"));
        assert!(
            refusal(json!({ "fromImage": "a", "fromImageRegistry": { "type": "aws" } }))
                .contains("fromImageRegistry")
        );
        assert!(with(json!({ "type": "VOLUME" })).contains("does not support the step VOLUME"));
        assert!(with(json!({ "type": "RUN", "args": [] })).contains("lacks an argument"));
        assert!(with(json!({ "type": "RUN", "args": ["x".repeat(200_000)] })).contains("120 KiB"));
        assert!(with(json!({ "type": "ENV", "args": ["A"] })).contains("followed by its value"));
        assert!(with(json!({ "type": "COPY", "args": ["a", "b"] })).contains("filesHash"));
    }
}
