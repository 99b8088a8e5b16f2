//! A daemon that listens on a port, with a model that does as its prompts say.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::sandbox::{PEERS, Ran, Sandbox, eventually};
use crate::scripted::{Protocol, Server};

pub(crate) struct Served<'a> {
    sandbox: &'a Sandbox,
    pub(crate) daemon: Child,
    pub(crate) url: String,
    /// An admin's.
    pub(crate) token: String,
    /// More for its clients' environment.
    pub(crate) variables: Vec<(&'static str, String)>,
    /// The daemon's variables for its model.
    model: [(&'static str, String); 4],
    _model: Arc<()>,
}

/// It obeys a prompt's line that has `RUN command`, `CALL tool arguments THEN …` or `SAY text`. Otherwise it says
/// whether it was shown a picture, or that it is done. It ends with the result.
///
/// `STALL text` begins a reply that never ends, and `FAIL now` fails unless the model is one of OpenAI's.
fn obedient_model() -> ([(&'static str, String); 4], Arc<()>) {
    let (server, life) = (Server::start(), Arc::new(()));
    let (variables, is_wanted) = (server.variables(), Arc::downgrade(&life));
    std::thread::spawn(move || {
        while is_wanted.strong_count() > 0 {
            let Some(request) = server.next_within(Duration::from_millis(200)) else { continue };
            let news = request.news();
            let after = |word| news.rsplit_once(word).and_then(|(_, rest)| rest.lines().next());
            // The second form is that of a model's trial.
            if let Some(command) = after("RUN ").or(after("Run: ").filter(|rest| *rest == "echo blue")) {
                request.call("shell", json!({ "command": command }));
            } else if let Some(calls) = after("CALL ") {
                let calls: Vec<_> = calls.split(" THEN ").filter_map(|call| call.split_once(' ')).collect();
                request.reply("", &calls, false);
            } else if let Some(text) = after("STALL ").filter(|_| after("SAY ").is_none()) {
                let events = request.events(text, &[], false);
                request.stream(&events[..events.len() - 3], true);
            } else if after("FAIL ").is_some() && request.protocol == Protocol::Messages {
                request.fail(400, &[], "told to fail");
            } else {
                let has_picture = request.history().contains(r#""type":"image""#);
                request.say(after("SAY ").unwrap_or(if has_picture { "I see a picture." } else { "Done." }));
            }
        }
    });
    (variables, life)
}

impl<'a> Served<'a> {
    pub(crate) fn start(sandbox: &'a Sandbox, options: &[&str]) -> Self {
        Self::start_by(sandbox, sandbox.rewarm_command(&[]), options)
    }

    /// `serve` is `rewarm`, or a program that becomes it.
    pub(crate) fn start_by(sandbox: &'a Sandbox, mut serve: Command, options: &[&str]) -> Self {
        let ((variables, _model), log) =
            (obedient_model(), std::fs::File::create(sandbox.path("served.log")).unwrap());
        serve.args(["serve", "--listen", "127.0.0.1:0"]);
        serve.envs(std::env::var_os("REWARM_WEB_DIR").map(|folder| ("REWARM_WEB_DIR", folder)));
        let mut daemon =
            serve.args(options).envs(variables.clone()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        eventually("the daemon listens", || {
            let log = std::fs::read_to_string(sandbox.path("served.log")).unwrap();
            assert!(daemon.try_wait().unwrap().is_none(), "{log}");
            log.contains("listening on http")
        });
        let url = sandbox.json(&["status"])["url"].as_str().unwrap().to_owned();
        let token = sandbox.rewarm(&["token", "create", "--admin"]).ok().trim().to_owned();
        Self { sandbox, daemon, url, token, variables: Vec::new(), model: variables, _model }
    }

    /// A program of the developer's, in the folder of the clients' tests.
    pub(crate) fn client(&self, program: &str) -> Command {
        let (mut command, like) = (Command::new(program), self.sandbox.command(program));
        command.env_clear().envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api/clients"));
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("PYTHONDONTWRITEBYTECODE", "1");
        command.env("REWARM", self.sandbox.path("rewarm")).env("E2B_API_KEY", &self.token);
        command.env("E2B_API_URL", &self.url).env("E2B_SANDBOX_URL", &self.url);
        command.envs(self.model.iter().map(|(name, value)| (format!("SCRIPTED_{name}"), value)));
        command.envs(std::env::var_os("REWARM_WEB_DIR").map(|folder| ("REWARM_WEB_DIR", folder)));
        command.envs(self.variables.clone());
        command
    }

    pub(crate) fn pytest(&self, file: &str) {
        let mut pytest = self.client(&format!("{PEERS}/python/bin/pytest"));
        print!(
            "{}",
            Ran(pytest
                .args(["-q", "--tb=short", "--durations=3", "-p", "no:cacheprovider", file])
                .output()
                .unwrap())
            .ok()
        );
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        self.sandbox.rewarm(&["shutdown", "--force"]);
        _ = self.daemon.wait();
        let mut log = String::new();
        _ = std::fs::File::open(self.sandbox.path("served.log"))
            .and_then(|mut file| file.read_to_string(&mut log));
        assert!(std::thread::panicking() || !log.contains("panicked"), "{log}");
    }
}
