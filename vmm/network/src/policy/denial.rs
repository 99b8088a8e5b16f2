//! What was denied, and how to allow it.

use std::fmt;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rewarm_types::HostName;

use super::Level;

const MAX_DENIALS: usize = 128;
/// Beyond those, the guest must not decide how fast the daemon's log grows.
const LATE_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A lookup, a connection or a request that was refused. It displays as one line that says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    subject: Subject,
    reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Subject {
    Lookup(HostName),
    Connection { destination: SocketAddrV4, name: Option<HostName> },
    Request { name: HostName, port: u16 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Private,
    Metadata,
    Host,
    LinkLocal,
    Group,
    Unlisted(Level),
    Forwarded,
    IsProxy,
    /// What went wrong with a proxy or a credential. It holds no text of the guest's.
    Other(String),
}

impl Denial {
    pub(super) fn lookup(name: &HostName, reason: Reason) -> Self {
        Self { subject: Subject::Lookup(name.clone()), reason }
    }

    pub(crate) fn connection(destination: SocketAddrV4, name: Option<&HostName>, reason: Reason) -> Self {
        Self { subject: Subject::Connection { destination, name: name.cloned() }, reason }
    }

    pub(crate) fn request(name: &HostName, port: u16, why: impl fmt::Display) -> Self {
        Self {
            subject: Subject::Request { name: name.clone(), port },
            reason: Reason::Other(why.to_string()),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // How a list would name it, and how it would if only an address will do.
        let (entry, literal) = match &self.subject {
            Subject::Lookup(name) => {
                write!(formatter, "denied a lookup of {name}")?;
                (name.to_string(), None)
            }
            Subject::Connection { destination, name: Some(name) } => {
                let named = format!("{name}:{}", destination.port());
                write!(formatter, "denied a connection to {named} ({})", destination.ip())?;
                (named, Some(destination.to_string()))
            }
            Subject::Connection { destination, name: None } => {
                write!(formatter, "denied a connection to {destination}")?;
                (destination.to_string(), None)
            }
            Subject::Request { name, port } => {
                write!(formatter, "denied a request to {name}:{port}")?;
                (format!("{name}:{port}"), None)
            }
        };
        let literal = literal.as_ref().unwrap_or(&entry);
        let add =
            |entry: &str, key: &str, place: &str| format!("to allow it, add \"{entry}\" to `{key}` {place}");
        let private = |entry: &str| add(entry, "allow_private", "under [network] in config.toml");
        let list = |place: &str| add(&entry, "allow", place);
        let never = || "no setting allows it".to_owned();

        let (why, remedy) = match &self.reason {
            Reason::Private => ("the address is private", private(&entry)),
            Reason::Metadata => ("it is a cloud's metadata service", private(literal)),
            Reason::Host => ("the address is the host's own", private(literal)),
            Reason::LinkLocal => ("the address is link-local", never()),
            Reason::Group => ("it is a multicast or broadcast address", never()),
            Reason::Forwarded => ("the port is forwarded to a VM", never()),
            Reason::IsProxy => ("it is the proxy, which would pass on anything", never()),
            Reason::Unlisted(Level::Daemon) => {
                ("the daemon does not list it", list("under [network] in config.toml"))
            }
            Reason::Unlisted(Level::Repository) => {
                ("the repository's settings do not list it", list("under this repository in config.toml"))
            }
            Reason::Unlisted(Level::Recipe) => {
                ("the recipe does not list it", list("under [network] in rewarm.toml"))
            }
            Reason::Unlisted(Level::Lease) => {
                ("this VM was started without it", format!("to allow it, start one with `--allow {entry}`"))
            }
            Reason::Other(why) => return write!(formatter, ": {why}"),
        };
        write!(formatter, ": {why}; {remedy}")
    }
}

/// A VM's first distinct denials. It only grows, so a reader can keep its place by counting.
#[derive(Clone, Debug, Default)]
pub(crate) struct DenialLog(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    /// Named in each line itself, since a span is mute if it began before the daemon's log did.
    guest: String,
    first: Vec<Denial>,
    late_logged_at: Option<Instant>,
    unlogged: u64,
}

impl DenialLog {
    pub(crate) fn new(guest: String) -> Self {
        Self(Arc::new(Mutex::new(Record { guest, ..Record::default() })))
    }

    pub(crate) fn record(&self, denial: Denial) {
        let mut record = self.lock();
        if record.first.contains(&denial) {
            return;
        }
        if record.first.len() < MAX_DENIALS {
            tracing::info!(parent: None, guest = record.guest, "{denial}");
            record.first.push(denial);
        } else if record.late_logged_at.is_none_or(|logged_at| logged_at.elapsed() >= LATE_LOG_INTERVAL) {
            let unlogged = std::mem::take(&mut record.unlogged);
            tracing::info!(parent: None, guest = record.guest, unlogged, "{denial}");
            record.late_logged_at = Some(Instant::now());
        } else {
            record.unlogged += 1;
        }
    }

    pub(crate) fn all(&self) -> Vec<Denial> {
        self.lock().first.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
