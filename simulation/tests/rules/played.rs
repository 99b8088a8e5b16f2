//! A session of the admin's, whose model the test plays.

use std::cell::RefCell;
use std::time::Duration;

use rewarm_api::{Accepted, SessionId, SessionInfo, TurnOutcome, routes};
use serde_json::{Value, json};

use crate::host::Host;
use crate::image::sh;
use crate::scripted::Request;
use crate::user::request;

/// The smallest file that is taken for a picture.
pub(crate) const PNG: &[u8] = b"\x89PNG";

pub(crate) struct Played<'a> {
    pub(crate) host: &'a Host,
    pub(crate) id: SessionId,
    /// A request that has been looked at, and not answered.
    waiting: RefCell<Option<Request>>,
}

impl<'a> Played<'a> {
    pub(crate) fn new(host: &'a Host) -> Self {
        Self::with(host, json!({}))
    }

    /// With these fields in place of the usual ones.
    pub(crate) fn with(host: &'a Host, fields: Value) -> Self {
        let mut new = json!({ "subject": { "image": "app" }, "text": "Go", "model": "anthropic/scripted" });
        new.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let id = host.admin().post(&routes::CREATE_SESSION, &request(new)).unwrap().session.id;
        Self { host, id, waiting: RefCell::default() }
    }

    /// Returns the prompt's position.
    pub(crate) fn prompt(&self, fields: Value) -> u64 {
        let accepted: Accepted =
            self.host.admin().post(&routes::PROMPT.at(self.id), &request(fields)).unwrap();
        accepted.prompt
    }

    #[track_caller]
    pub(crate) fn request(&self) -> Request {
        let request = self.waiting.take().or_else(|| self.host.model.next_within(Duration::from_secs(60)));
        request.unwrap_or_else(|| panic!("no request came: {:?}", self.host.admin().session(self.id)))
    }

    /// Looks at the next request, and leaves it unanswered.
    #[track_caller]
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&Request) -> T) -> T {
        let request = self.request();
        let seen = look(&request);
        self.waiting.replace(Some(request));
        seen
    }

    #[track_caller]
    pub(crate) fn news(&self) -> String {
        self.peek(Request::news)
    }

    /// Has the model call a tool, and returns what it is told then.
    #[track_caller]
    pub(crate) fn call(&self, name: &str, arguments: Value) -> String {
        self.request().call(name, arguments);
        self.news()
    }

    #[track_caller]
    pub(crate) fn shell(&self, command: &str) -> String {
        self.call("shell", json!({ "command": command }))
    }

    /// Has the model read a picture that it has not seen, by a path of the host's, where the fake guest runs.
    #[track_caller]
    pub(crate) fn look_at_a_picture(&self) -> String {
        let path = self.host.home.path().join("picture.png");
        let new_bytes = self.peek(|request| request.bytes.len().to_le_bytes());
        std::fs::write(&path, [PNG, &new_bytes].concat()).unwrap();
        self.call("read", json!({ "path": path }))
    }

    /// Has the model say its last word, and returns the session once its turns have ended, the last with `outcome`.
    #[track_caller]
    pub(crate) fn finish(&self, text: &str, outcome: TurnOutcome) -> SessionInfo {
        self.request().say(text);
        self.ends(outcome)
    }

    #[track_caller]
    pub(crate) fn ends(&self, outcome: TurnOutcome) -> SessionInfo {
        let admin = self.host.admin();
        while admin.session(self.id).unwrap().state == rewarm_api::SessionState::Working {
            if let Some(request) = self.host.model.next_within(Duration::from_millis(10)) {
                panic!("the model was asked again, and told:\n{}", request.news());
            }
        }
        let info = admin.at_rest(self.id);
        assert_eq!(info.outcome, Some(outcome), "{:?}", info.message);
        info
    }

    /// Runs git in the repository on the host.
    pub(crate) fn git(&self, arguments: &str) -> String {
        sh(&self.host.home.path().join("app"), &format!("git {arguments}"))
    }

    /// Commits what `script` writes to that repository's branch.
    pub(crate) fn commit(host: &Host, script: &str) {
        let commit = "git add .; git -c user.name=test -c user.email=test@example.com commit -qm more";
        sh(&host.home.path().join("app"), &format!("{script}\n{commit}"));
    }
}

/// `text` must hold each of `parts`.
#[track_caller]
pub(crate) fn has(text: impl AsRef<str>, parts: &[&str]) {
    for part in parts {
        assert!(text.as_ref().contains(part), "`{part}` is not in:\n{:.6000}", text.as_ref());
    }
}

#[track_caller]
pub(crate) fn lacks(text: impl AsRef<str>, parts: &[&str]) {
    for part in parts {
        assert!(!text.as_ref().contains(part), "`{part}` is in:\n{:.6000}", text.as_ref());
    }
}
