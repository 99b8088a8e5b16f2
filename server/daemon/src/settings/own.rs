//! The daemon's own settings file, and the last good settings, which hold while it is missing, empty or wrong.
//!
//! Falling back on the defaults would shorten how long things are kept, and lift the operator's rules.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rewarm_api::Code;
use rewarm_machine::lock;
use rewarm_records::versioned;
use serde::{Deserialize, Serialize};

use crate::settings::config::{Config, mistake_in};
use crate::{Error, Result};

/// The last good settings, in the data directory.
const KEPT_FILE: &str = "state/settings.json";
const VERSION: u32 = 1;

/// What [`KEPT_FILE`] holds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Kept {
    /// Where `text` came from, unless that is the data directory's config.toml.
    file: Option<PathBuf>,
    text: String,
    /// What the files that single commands have named say of this.
    retention: BTreeMap<PathBuf, Retention>,
}

/// How long things that hold people's work are kept. Zero asks for nothing.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retention {
    #[serde(with = "humantime_serde")]
    pub(crate) paused: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) closed: Duration,
}

/// Why the file's settings do not apply.
#[derive(Clone)]
pub(crate) enum Problem {
    /// It is missing or empty, as it may be for a moment while someone replaces it.
    Absent(Error),
    /// The message quotes the file, so it is for admins alone.
    Mistake(Error),
}

/// The settings that apply, and why they are not the file's.
#[derive(Clone, Default)]
pub(crate) struct Reading {
    /// `None` if there have never been good ones.
    pub(crate) config: Option<Arc<Config>>,
    pub(crate) problem: Option<Problem>,
}

pub(crate) struct OwnSettings {
    data_dir: PathBuf,
    /// `None` for the data directory's config.toml.
    file: Option<PathBuf>,
    memory: Mutex<Memory>,
    /// What [`Self::refresh`] last found. It is never locked while a file is used.
    current: Mutex<Reading>,
}

struct Memory {
    kept: Result<Kept>,
    /// False while the disk has had no room for `kept`.
    is_saved: bool,
    /// The problem that the log has last been told of.
    logged: Option<String>,
    /// The text of the file, while that gives the current settings.
    parsed: Option<String>,
}

impl Problem {
    pub(crate) fn failure(&self) -> &Error {
        let (Self::Absent(failure) | Self::Mistake(failure)) = self;
        failure
    }
}

impl OwnSettings {
    /// A daemon that was `named` no file goes on with that of the last.
    pub(crate) fn open(data_dir: &Path, named: Option<&Path>) -> Self {
        let path = data_dir.join(KEPT_FILE);
        let kept = match std::fs::read(&path) {
            Ok(bytes) => versioned::decode(VERSION, &bytes).map_err(|error| mistake_in(&path, error)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Kept::default()),
            Err(error) => Err(mistake_in(&path, error)),
        };
        let last = kept.as_ref().ok().and_then(|kept: &Kept| kept.file.clone());
        let file = named.map(Path::to_owned).or(last).filter(|file| *file != data_dir.join("config.toml"));
        Self {
            data_dir: data_dir.to_owned(),
            file,
            memory: Mutex::new(Memory { kept, is_saved: true, logged: None, parsed: None }),
            current: Mutex::default(),
        }
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.path_of(self.file.as_deref())
    }

    fn path_of(&self, file: Option<&Path>) -> PathBuf {
        file.map_or_else(|| self.data_dir.join("config.toml"), Path::to_owned)
    }

    /// The file's settings, or what is wrong with it. Nothing is kept.
    pub(crate) fn as_written(&self) -> Result<Config> {
        let text = self.text(&lock(&self.memory)).map_err(|problem| problem.failure().clone())?;
        Config::parse(&text, &self.path())
    }

    /// The file's settings, or else the last good ones. Nothing is kept.
    pub(crate) fn as_they_hold(&self) -> Result<Config> {
        self.as_written().or_else(|failure| self.last_good(&lock(&self.memory)).ok_or(failure))
    }

    /// The settings that apply.
    pub(crate) fn current(&self) -> Reading {
        lock(&self.current).clone()
    }

    /// Reads the file. Its settings apply from now on if they pass `check`, and otherwise the last good ones do. Returns
    /// whether that has changed anything. It blocks.
    pub(crate) fn refresh(&self, check: impl Fn(&Config) -> Result<()>) -> bool {
        let mut memory = lock(&self.memory);
        let text = self.text(&memory);
        if memory.is_saved && text.as_ref().is_ok_and(|text| memory.parsed.as_ref() == Some(text)) {
            return false;
        }
        let parse = |text: String| {
            let config = Config::parse(&text, &self.path())?;
            check(&config).map(|()| (config, text))
        };
        let reading = match text.and_then(|text| parse(text).map_err(Problem::Mistake)) {
            Ok((config, text)) => {
                if memory.logged.take().is_some() {
                    tracing::info!("the settings in {} apply", self.path().display());
                }
                memory.parsed = Some(text.clone());
                let earlier = memory.kept.clone().unwrap_or_default();
                self.keep(&mut memory, Kept { file: self.file.clone(), text, ..earlier });
                Reading { config: Some(Arc::new(config)), problem: None }
            }
            Err(problem) => {
                let message = &problem.failure().message;
                if memory.logged.replace(message.clone()).as_ref() == Some(message) {
                    return false;
                }
                tracing::warn!("keeping the last good settings: {message}");
                memory.parsed = None;
                Reading { config: self.last_good(&memory).map(Arc::new), problem: Some(problem) }
            }
        };
        *lock(&self.current) = reading;
        true
    }

    /// The file's text. It is empty if the file is blank.
    fn text(&self, memory: &Memory) -> Result<String, Problem> {
        let path = self.path();
        // Only a file that has been the daemon's own can go missing. The data directory's always is.
        let was_own = memory.kept.as_ref().map_or(true, |kept| kept.file == self.file);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && was_own => String::new(),
            text => text.map_err(|error| Problem::Mistake(mistake_in(&path, error)))?,
        };
        if is_blank(&text) && was_own && !memory.kept.clone().map_err(Problem::Mistake)?.text.is_empty() {
            let message = format!(
                "{} is missing or empty, so its last good settings hold; for the defaults, put only a comment in it",
                path.display()
            );
            return Err(Problem::Absent(Error::new(Code::BadConfig, message)));
        }
        Ok(if is_blank(&text) { String::new() } else { text })
    }

    fn last_good(&self, memory: &Memory) -> Option<Config> {
        let kept = memory.kept.as_ref().ok().filter(|kept| !kept.text.is_empty())?;
        Config::parse(&kept.text, &self.path_of(kept.file.as_deref())).ok()
    }

    /// Reads a file that a single command names. It can lengthen how long things are kept, and never shortens that.
    pub(crate) fn read_named(&self, path: &Path) -> Result<Config> {
        let text = std::fs::read_to_string(path).map_err(|error| mistake_in(path, error))?;
        let config = Config::parse(&text, path)?;
        let mut memory = lock(&self.memory);
        if let Ok(mut kept) = memory.kept.clone()
            && !is_blank(&text)
        {
            let named = Retention::of(&config);
            let default = Retention::of(&Config::default());
            let if_set = |named, default| if named == default { Duration::ZERO } else { named };
            let asked = Retention {
                paused: if_set(named.paused, default.paused),
                closed: if_set(named.closed, default.closed),
            };
            kept.retention.insert(path.to_owned(), asked);
            kept.retention.retain(|_, asked| *asked != Retention::default());
            self.keep(&mut memory, kept);
        }
        Ok(config)
    }

    /// The longest that the daemon's own `config`, or any file that a command has named, asks for.
    pub(crate) fn retention(&self, config: &Config) -> Retention {
        let memory = lock(&self.memory);
        let named =
            memory.kept.iter().flat_map(|kept| &kept.retention).filter(|(path, _)| **path != self.path());
        named.fold(Retention::of(config), |longest, (_, other)| Retention {
            paused: longest.paused.max(other.paused),
            closed: longest.closed.max(other.closed),
        })
    }

    fn keep(&self, memory: &mut Memory, kept: Kept) {
        if !memory.is_saved || memory.kept.as_ref().ok() != Some(&kept) {
            let bytes = versioned::encode(VERSION, &kept).into_bytes();
            memory.is_saved = rewarm_blockstore::publish_file(&self.data_dir.join(KEPT_FILE), &bytes).is_ok();
            memory.kept = Ok(kept);
        }
    }
}

impl Retention {
    fn of(config: &Config) -> Self {
        Self { paused: config.leases.keep_paused, closed: config.sessions.keep_closed }
    }
}

fn is_blank(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').trim().is_empty()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const YEAR: &str = "leases.keep_paused = '365d'\nnetwork.allow = []";

    fn data_dir() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("state")).unwrap();
        folder
    }

    /// How many days a new daemon keeps a paused VM, if it knows.
    fn days_kept(data_dir: &Path, named: Option<&Path>) -> Option<u64> {
        let own = OwnSettings::open(data_dir, named);
        own.refresh(|_| Ok(()));
        own.current().config.map(|config| own.retention(&config).paused.as_secs() / 86_400)
    }

    #[test]
    fn the_last_good_settings_hold_for_a_missing_empty_or_wrong_file_until_it_is_replaced() {
        let folder = data_dir();
        let (data, file) = (folder.path(), folder.path().join("config.toml"));
        assert_eq!(days_kept(data, None), Some(30));
        fs::write(&file, "[leases").unwrap();
        assert_eq!(days_kept(data, None), None);
        fs::write(&file, YEAR).unwrap();
        assert_eq!(days_kept(data, None), Some(365));

        for text in ["", "\u{feff}\r\n", "[leases"] {
            fs::write(&file, text).unwrap();
            assert_eq!(days_kept(data, None), Some(365), "{text:?}");
        }
        fs::remove_file(&file).unwrap();
        let own = OwnSettings::open(data, None);
        own.refresh(|_| Ok(()));
        let reading = own.current();
        assert!(matches!(reading.problem, Some(Problem::Absent(_))));
        assert_eq!(reading.config.unwrap().network.allow, Some(Vec::new()));

        fs::write(&file, "# The defaults.").unwrap();
        assert_eq!(days_kept(data, None), Some(30));
    }

    #[test]
    fn a_daemon_that_is_named_no_file_goes_on_with_that_of_the_last() {
        let folder = data_dir();
        let (data, usual) = (folder.path(), folder.path().join("usual.toml"));
        fs::write(&usual, YEAR).unwrap();
        fs::write(data.join("config.toml"), "leases.keep_paused = '2d'").unwrap();
        assert_eq!(days_kept(data, Some(&usual)), Some(365));
        assert_eq!(days_kept(data, None), Some(365));
        assert_eq!(days_kept(data, Some(&data.join("misspelt.toml"))), Some(365));
        assert_eq!(days_kept(data, Some(&data.join("config.toml"))), Some(2));
        assert_eq!(days_kept(data, None), Some(2));
    }

    #[test]
    fn a_single_commands_file_only_lengthens_how_long_things_are_kept() {
        let folder = data_dir();
        let (data, named) = (folder.path(), folder.path().join("named.toml"));
        for (text, days) in [(YEAR, 365), ("", 365), ("leases.keep_paused = '1d'", 30)] {
            fs::write(&named, text).unwrap();
            OwnSettings::open(data, None).read_named(&named).unwrap();
            assert_eq!(days_kept(data, None), Some(days), "{text}");
        }
    }

    #[test]
    fn a_damaged_copy_is_not_taken_for_the_defaults() {
        let folder = data_dir();
        fs::write(folder.path().join(KEPT_FILE), "{").unwrap();
        assert_eq!(days_kept(folder.path(), None), None);
        fs::write(folder.path().join("config.toml"), YEAR).unwrap();
        assert_eq!(days_kept(folder.path(), None), Some(365));
    }
}
