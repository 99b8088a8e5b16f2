//! Reading and changing files. A change to a file that is no longer as the model saw it is refused.

use std::fmt::Write;
use std::path::{Component, Path, PathBuf};

use rewarm_images::CHECKOUT;
use rewarm_types::model::Call;
use rewarm_types::session::Effect;
use serde::Deserialize;

use super::excerpt::{changed, nearest, numbered};
use super::{Done, Tools, invalid, parse};
use crate::knowledge::{INSTRUCTION_FILES, Lesson};
use crate::work::Vm;
use crate::{Result, digest};

pub(super) const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_SHOWN_BYTES: usize = 48 << 10;
const ABSENT: u8 = 4;

/// Prints file `$1`. Of the files that follow, it names those that exist on standard error.
const READ: &str = r#"[ -e "$1" ] || exit 4
[ -f "$1" ] || { echo 'it is not a file; `search` lists a folder' >&2; exit 1; }
file=$1; shift; for other; do [ ! -f "$other" ] || echo "$other" >&2; done; exec cat "$file""#;

pub(super) const WRITE: &str = r#"[ -d "${1%/*}/" ] || mkdir -p "${1%/*}" && exec cat >"$1""#;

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

impl Tools {
    pub(super) async fn read(&self, Read { path, offset, limit }: Read) -> Result<Done> {
        let vm = self.turn_vm.readable().await?;
        let path = absolute(&vm, &path);
        let bytes = self
            .load_with_instructions(&vm, &path)
            .await?
            .ok_or_else(|| invalid(format!("{path} does not exist")))?;
        if crate::pictures::is_picture(&bytes) {
            let images = vec![self.keep_image("read", bytes).await?];
            return Ok(Done { images, ..Done::saying(format!("This is {path}.")) });
        } else if bytes.contains(&0) {
            return Err(invalid(format!("{path} is not text, nor a PNG or a JPEG")));
        }
        let text = self.work.log.redactor().text_of(&bytes);
        let first = offset.unwrap_or(1).max(1);
        let mut shown = String::new();
        for (number, line) in (1..).zip(text.lines()).skip(first - 1) {
            if shown.len() > MAX_SHOWN_BYTES || limit.is_some_and(|limit| number - first >= limit) {
                _ = write!(shown, "[The file has {} lines. The next is {number}.]", text.lines().count());
                break;
            }
            shown += &numbered(number, line);
        }
        Ok(Done::saying(shown).with(Effect::Read { path, digest: digest(&bytes) }))
    }

    pub(super) async fn write(&self, call: &Call) -> Result<Done> {
        let Replace { path, content } = parse(call)?;
        let vm = self.turn_vm.writable().await?;
        let path = absolute(&vm, &path);
        self.refuse_to_replace(&vm, &path, &content).await?;
        self.store(call, &vm, path, &content, "").await
    }

    /// Refuses `content` for a file that has changed unseen, or that has a secret where `content` has its stand-in.
    pub(super) async fn refuse_to_replace(&self, vm: &Vm, path: &str, content: &str) -> Result<()> {
        let is_seen = self.work.log.state().conversation.seen.contains_key(path);
        // The model may have seen the file through the shell, and redacted there too.
        if (is_seen || self.work.log.redactor().has_stand_in(content))
            && let Some(present) = load(vm, path).await?
        {
            self.refuse_stale(path, &present)?;
            if let Some(stand_in) = self.work.log.redactor().stand_in_written(&present, content) {
                return Err(invalid(format!(
                    "{path} holds a secret's value, which you are shown as {stand_in}. Writing that would replace the value, so change the other parts with `edit`"
                )));
            }
        }
        Ok(())
    }

    /// The text of a file that is about to be changed in part.
    pub(super) async fn load_to_change(&self, vm: &Vm, path: &str) -> Result<String> {
        let present = self.load_with_instructions(vm, path).await?;
        let present = present.ok_or_else(|| invalid(format!("{path} does not exist")))?;
        self.refuse_stale(path, &present)?;
        String::from_utf8(present)
            .map_err(|_| invalid(format!("{path} is not UTF-8; change it with the shell")))
    }

    pub(super) async fn edit(&self, call: &Call) -> Result<Done> {
        let Edit { path, mut old, mut new, all } = parse(call)?;
        let vm = self.turn_vm.writable().await?;
        let path = absolute(&vm, &path);
        let text = self.load_to_change(&vm, &path).await?;
        let redactor = self.work.log.redactor();
        let as_shown = |text: &str| redactor.text_of(text.as_bytes());
        // The model is shown no carriage returns.
        if text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'))
            && !(old.contains('\n') && text.contains(&old))
        {
            [old, new] = [old, new].map(|part| part.replace("\r\n", "\n").replace('\n', "\r\n"));
        }
        match text.matches(&old).count() {
            _ if old.is_empty() => Err(invalid("`old` is empty")),
            0 => Err(invalid(format!("`old` is not in {path}. {}", nearest(&as_shown(&text), &old)))),
            count @ 2.. if all != Some(true) => {
                Err(invalid(format!("`old` is in {path} {count} times; give more of its surroundings")))
            }
            count if count.saturating_mul(new.len()) > MAX_FILE_BYTES => {
                Err(invalid("the result would be larger than 4 MiB"))
            }
            _ => {
                let result = text.replace(&old, &new);
                self.store(call, &vm, path, &result, &changed(&as_shown(&text), &as_shown(&result))).await
            }
        }
    }

    /// A notice of those `updated` files that the model has seen in another state.
    pub(crate) async fn stale_files(&self, vm: &Vm, updated: &[String]) -> Result<Option<String>> {
        let mut stale = Vec::new();
        for path in updated {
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

    async fn store(&self, call: &Call, vm: &Vm, path: String, content: &str, excerpt: &str) -> Result<Done> {
        self.begin(call, None, Vec::new()).await?;
        vm.attempt(WRITE, &[&path], content.as_bytes(), 0).await?.output("writing the file")?;
        let text = format!("Wrote {path}.\n{excerpt}");
        Ok(Done::saying(text.trim_end()).with(Effect::Wrote { path, digest: digest(content.as_bytes()) }))
    }

    /// Also has the model told the instructions of the folders between the file and the top of the checkout.
    async fn load_with_instructions(&self, vm: &Vm, path: &str) -> Result<Option<Vec<u8>>> {
        let folders = Path::new(path)
            .ancestors()
            .skip(1)
            .filter(|folder| folder.starts_with(CHECKOUT) && *folder != Path::new(CHECKOUT));
        let files_in = |folder: &Path| INSTRUCTION_FILES.map(|name| folder.join(name).display().to_string());
        let mut untold: Vec<_> = folders.map(files_in).collect();
        untold.retain(|files| !files.iter().any(|file| self.work.log.state().conversation.knows(file)));
        let others = untold.iter().flatten().map(String::as_str).filter(|file| *file != path);

        let arguments: Vec<_> = [path].into_iter().chain(others).collect();
        let ran = vm.attempt(READ, &arguments, &[], MAX_FILE_BYTES).await?;
        for files in untold.iter().rev() {
            let mut found = Vec::new();
            for file in files.iter().filter(|file| ran.stderr.lines().any(|line| line == *file)) {
                found.extend(load(vm, file).await?.map(|bytes| (file.clone(), bytes)));
            }
            self.work.news().lessons.extend(Lesson::instructions(found));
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
