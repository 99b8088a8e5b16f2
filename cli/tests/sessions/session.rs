//! Driving a session as its user, while playing its model.

use std::cell::RefCell;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};
use crate::scripted::{Request, Server};

pub(crate) struct Session<'a> {
    pub(crate) sandbox: &'a Sandbox,
    pub(crate) server: Server,
    pub(crate) id: String,
    pub(crate) model: &'static str,
    /// A request that has been looked at, and not answered.
    pub(crate) waiting: RefCell<Option<Request>>,
}

impl<'a> Session<'a> {
    /// One that is not started yet.
    pub(crate) fn with(sandbox: &'a Sandbox, model: &'static str) -> Self {
        Self { model, ..Self::played_by(sandbox, Server::start()) }
    }

    /// The same, for daemons that have the key of `server` already.
    pub(crate) fn played_by(sandbox: &'a Sandbox, server: Server) -> Self {
        Self { sandbox, server, id: String::new(), model: "anthropic/scripted", waiting: RefCell::default() }
    }

    /// Takes what follows `session new`.
    pub(crate) fn new(sandbox: &'a Sandbox, arguments: &[&str]) -> Self {
        Self::with(sandbox, "anthropic/scripted").started(arguments)
    }

    pub(crate) fn started(mut self, arguments: &[&str]) -> Self {
        self.id = self.rewarm(&[&["session", "new"], arguments].concat()).ok().trim().to_owned();
        self
    }

    /// `rewarm`, with the model's keys.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.rewarm_command(arguments);
        command.envs(self.server.variables()).env("REWARM_MODEL", self.model);
        command
    }

    pub(crate) fn rewarm(&self, arguments: &[&str]) -> Ran {
        Ran(self.command(arguments).output().unwrap())
    }

    /// `rewarm session VERB ID ...`
    pub(crate) fn verb(&self, verb: &str, arguments: &[&str]) -> Ran {
        self.rewarm(&[&["session", verb, &self.id], arguments].concat())
    }

    #[track_caller]
    pub(crate) fn prompt(&self, text: &str) {
        self.verb("prompt", &[text]).ok();
    }

    pub(crate) fn info(&self) -> Value {
        serde_json::from_str(&self.verb("show", &["--json"]).ok()).unwrap()
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        serde_json::from_str(&self.verb("events", &["--json"]).ok()).unwrap()
    }

    pub(crate) fn branch(&self) -> String {
        format!("rewarm/{}", self.id)
    }

    pub(crate) fn vm(&self) -> String {
        self.info()["vm"].as_str().unwrap().to_owned()
    }

    /// The next request. If the session comes to rest instead, the test fails with its transcript.
    #[track_caller]
    pub(crate) fn request(&self) -> Request {
        let started = Instant::now();
        loop {
            if let Some(request) =
                self.waiting.take().or_else(|| self.server.next_within(Duration::from_secs(5)))
            {
                return request;
            }
            if self.info()["state"] != "working" || started.elapsed() > Duration::from_secs(1200) {
                self.verb("cancel", &[]).ok();
                panic!("no request came:\n{}", self.verb("watch", &[]).ok());
            }
        }
    }

    /// Looks at the next request, and leaves it unanswered.
    #[track_caller]
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&Request) -> T) -> T {
        let request = self.request();
        let seen = look(&request);
        self.waiting.replace(Some(request));
        seen
    }

    /// What the model is told next.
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

    /// Has the model say its last word, and returns the session once the turn has ended with `outcome`.
    #[track_caller]
    pub(crate) fn finish(&self, text: &str, outcome: &str) -> Value {
        self.request().say(text);
        self.ends(outcome)
    }

    #[track_caller]
    pub(crate) fn ends(&self, outcome: &str) -> Value {
        let mut watch = self
            .command(&["session", "watch", &self.id])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        while watch.try_wait().unwrap().is_none() {
            if let Some(request) = self.server.next_within(Duration::from_millis(20)) {
                panic!("the model was asked again, and told:\n{}", request.news());
            }
        }
        let info = self.info();
        assert!(
            info["outcome"] == outcome && info["state"] != "working",
            "{info:#}\n{}",
            self.verb("watch", &[]).ok()
        );
        info
    }
}

/// `text` must hold each of `parts`.
#[track_caller]
pub(crate) fn has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text:.4000}");
    }
}

#[track_caller]
pub(crate) fn lacks(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(!text.contains(part), "`{part}` is in:\n{text:.4000}");
    }
}
