//! Reading, searching and changing files. A change to a file that is no longer as the model saw it is refused.

use std::fmt::Write;
use std::path::{Component, Path, PathBuf};

use rewarm_guest::protocol::Options;
use rewarm_images::CHECKOUT;
use rewarm_types::model::Call;
use rewarm_types::session::Effect;
use serde::Deserialize;

use super::{Done, Tools, invalid, parse};
use crate::knowledge::{INSTRUCTIONS_FILE, Lesson};
use crate::work::Vm;
use crate::{Result, digest};

const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_SHOWN_BYTES: usize = 48 << 10;
const MAX_LINE_CHARS: usize = 2000;
const SEARCH_SECONDS: u64 = 120;
const ABSENT: u8 = 4;

/// Prints file `$1`. Of the files that follow, it names those that exist on standard error.
const READ: &str = r#"[ -e "$1" ] || exit 4
[ -f "$1" ] || { echo 'it is not a file; `search` lists a folder' >&2; exit 1; }
file=$1; shift; for other; do [ ! -f "$other" ] || echo "$other" >&2; done; exec cat "$file""#;

const WRITE: &str = r#"[ -d "${1%/*}/" ] || mkdir -p "${1%/*}" && exec cat >"$1""#;

#[derive(Deserialize)]
pub(super) struct Read {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
struct Replace {
    path: String,
    content: String,
}

#[derive(Deserialize)]
struct Edit {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Search {
    pattern: Option<String>,
    path: Option<String>,
}

impl Tools {
    pub(super) async fn read(&self, Read { path, offset, limit }: Read) -> Result<Done> {
        let vm = self.turn_vm.readable().await?;
        let path = absolute(&vm, &path);
        let bytes = self
            .load_with_instructions(&vm, &path)
            .await?
            .ok_or_else(|| invalid(format!("{path} does not exist")))?;
        if bytes.contains(&0) {
            return Err(invalid(format!("{path} is not text")));
        }
        let text = self.work.log.redactor().text_of(&bytes);
        let first = offset.unwrap_or(1).max(1);
        let mut shown = String::new();
        for (number, line) in (1..).zip(text.lines()).skip(first - 1) {
            if shown.len() > MAX_SHOWN_BYTES || limit.is_some_and(|limit| number - first >= limit) {
                _ = write!(shown, "[The file has {} lines. The next is {number}.]", text.lines().count());
                break;
            }
            let rest = if line.chars().nth(MAX_LINE_CHARS).is_some() { " [the line goes on]" } else { "" };
            _ = writeln!(shown, "{number}\t{line:.MAX_LINE_CHARS$}{rest}");
        }
        Ok(Done::saying(shown).with(Effect::Read { path, digest: digest(&bytes) }))
    }

    pub(super) async fn write(&self, call: &Call) -> Result<Done> {
        let Replace { path, content } = parse(call)?;
        let vm = self.turn_vm.writable().await?;
        let path = absolute(&vm, &path);
        let is_seen = self.work.log.state().conversation.seen.contains_key(&path);
        // The model may have seen the file through the shell, and redacted there too.
        if (is_seen || self.work.log.redactor().has_stand_in(&content))
            && let Some(present) = load(&vm, &path).await?
        {
            self.refuse_stale(&path, &present)?;
            if let Some(stand_in) = self.work.log.redactor().stand_in_written(&present, &content) {
                return Err(invalid(format!(
                    "{path} holds a secret's value, which you are shown as {stand_in}. Writing that would replace the value, so change the other parts with `edit`"
                )));
            }
        }
        self.store(call, &vm, path, content.as_bytes()).await
    }

    pub(super) async fn edit(&self, call: &Call) -> Result<Done> {
        let Edit { path, mut old, mut new, all } = parse(call)?;
        let vm = self.turn_vm.writable().await?;
        let path = absolute(&vm, &path);
        let present = self
            .load_with_instructions(&vm, &path)
            .await?
            .ok_or_else(|| invalid(format!("{path} does not exist")))?;
        self.refuse_stale(&path, &present)?;
        let text = String::from_utf8(present)
            .map_err(|_| invalid(format!("{path} is not UTF-8; change it with the shell")))?;
        // The model is shown no carriage returns.
        if text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'))
            && !(old.contains('\n') && text.contains(&old))
        {
            [old, new] = [old, new].map(|part| part.replace("\r\n", "\n").replace('\n', "\r\n"));
        }
        match text.matches(&old).count() {
            _ if old.is_empty() => Err(invalid("`old` is empty")),
            0 => Err(invalid(format!("`old` is not in {path}"))),
            count @ 2.. if all != Some(true) => {
                Err(invalid(format!("`old` is in {path} {count} times; give more of its surroundings")))
            }
            count if count.saturating_mul(new.len()) > MAX_FILE_BYTES => {
                Err(invalid("the result would be larger than 4 MiB"))
            }
            _ => self.store(call, &vm, path, text.replace(&old, &new).as_bytes()).await,
        }
    }

    pub(super) async fn search(&self, Search { pattern, path }: Search) -> Result<Done> {
        let vm = self.turn_vm.readable().await?;
        let path = path.filter(|path| !path.is_empty());
        let path = path.as_deref().unwrap_or(".");
        let argv = match pattern.as_deref().filter(|pattern| !pattern.is_empty()) {
            Some(pattern) => vec!["git", "grep", "--untracked", "-nIE", "-e", pattern, "--", path],
            None => {
                vec!["git", "-c", "core.quotePath=false", "ls-files", "-co", "--exclude-standard", "--", path]
            }
        };
        let machine = vm.workspace.machine();
        let options = Options { timeout_ms: Some(SEARCH_SECONDS * 1000), ..Options::default() };
        let (_, mut process) = machine.checked(machine.guest().start_with(vm.command(argv), options)).await?;
        let output = vm.collect(&mut process, std::time::Duration::from_secs(SEARCH_SECONDS)).await?;
        let text = if output.total_bytes == 0 {
            "Nothing matches.".to_owned()
        } else {
            output.shown(&vm, &self.work.log).await?
        };
        Ok(Done { is_error: output.status > Some(1), ..Done::saying(text) })
    }

    /// A notice of those `changed` files that the model has seen in another state.
    pub(crate) async fn stale_files(&self, vm: &Vm, changed: &[String]) -> Result<Option<String>> {
        let mut stale = Vec::new();
        for path in changed {
            let Some(seen) = self.work.log.state().conversation.seen.get(path).cloned() else { continue };
            match load(vm, path).await {
                Err(error) if error.is_loss_of_vm() => return Err(error),
                Ok(Some(bytes)) if digest(&bytes) == seen => {}
                _ => stale.push(&**path),
            }
        }
        let notice = format!(
            "The checkout was brought up to date, which changed files that you had read:\n{}",
            stale.join("\n")
        );
        Ok((!stale.is_empty()).then_some(notice))
    }

    fn refuse_stale(&self, path: &str, present: &[u8]) -> Result<()> {
        match self.work.log.state().conversation.seen.get(path) {
            Some(seen) if *seen != digest(present) => {
                Err(invalid(format!("{path} has changed since you read it; read it again")))
            }
            _ => Ok(()),
        }
    }

    async fn store(&self, call: &Call, vm: &Vm, path: String, bytes: &[u8]) -> Result<Done> {
        self.begin(call, None, Vec::new()).await?;
        vm.attempt(WRITE, &[&path], bytes, 0).await?.output("writing the file")?;
        Ok(Done::saying(format!("Wrote {path}.")).with(Effect::Wrote { path, digest: digest(bytes) }))
    }

    /// Also has the model told the instructions of the folders between the file and the top of the checkout.
    async fn load_with_instructions(&self, vm: &Vm, path: &str) -> Result<Option<Vec<u8>>> {
        let folders = Path::new(path)
            .ancestors()
            .skip(1)
            .filter(|folder| folder.starts_with(CHECKOUT) && *folder != Path::new(CHECKOUT));
        let mut files: Vec<_> =
            folders.map(|folder| folder.join(INSTRUCTIONS_FILE).display().to_string()).collect();
        let topics = self.work.log.state().conversation.topics.clone();
        files.retain(|file| file != path && !topics.iter().any(|topic| topic.starts_with(file)));

        let arguments: Vec<_> = [path].into_iter().chain(files.iter().map(String::as_str)).collect();
        let ran = vm.attempt(READ, &arguments, &[], MAX_FILE_BYTES).await?;
        for file in files.iter().rev().filter(|file| ran.stderr.lines().any(|line| line == *file)) {
            let lesson = load(vm, file).await?.map(|bytes| Lesson::instructions(file, &bytes));
            self.work.news().lessons.extend(lesson);
        }
        (ran.status != ABSENT)
            .then(|| ran.output("reading the file, which may have up to 4 MiB,"))
            .transpose()
    }
}

pub(super) async fn load(vm: &Vm, path: &str) -> Result<Option<Vec<u8>>> {
    let ran = vm.attempt(READ, &[path], &[], MAX_FILE_BYTES).await?;
    (ran.status != ABSENT).then(|| ran.output("reading the file")).transpose()
}

/// One spelling for each file, as far as that can be had without following links.
pub(super) fn absolute(vm: &Vm, path: &str) -> String {
    let path = Path::new(path).strip_prefix(vm.workspace.checkout()).unwrap_or(Path::new(path));
    let mut whole = PathBuf::new();
    for part in Path::new(CHECKOUT).join(path).components() {
        if part == Component::ParentDir { _ = whole.pop() } else { whole.push(part) }
    }
    whole.display().to_string()
}
