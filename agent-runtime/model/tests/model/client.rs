//! A client of the scripted server, which asks on another thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use rewarm_model::{Activity, Endpoint, History, Model, Part, Request, Result, Tool, Traits};
use rewarm_types::model::{Effort, Keys, Reply};
use serde_json::{Value, json};

use crate::scripted::{KEY, Server};

/// One for each protocol.
pub(crate) const MODELS: [&str; 3] = ["anthropic/scripted", "openai/current", "openai/scripted"];

pub(crate) struct Client {
    pub(crate) model: Model,
    pub(crate) effort: Option<Effort>,
}

/// A reply, and what was streamed of it after the last retry.
pub(crate) struct Answer {
    pub(crate) reply: Result<Reply>,
    pub(crate) text: String,
    pub(crate) thinking: String,
}

impl Client {
    pub(crate) fn new(server: &Server, model: &str) -> Self {
        Self::with(model, json!({ "stall_timeout": "2s" }), BTreeMap::from(server.variables())).unwrap()
    }

    /// Each file of secrets in the `entry` holds the server's key.
    pub(crate) fn with(model: &str, entry: Value, variables: BTreeMap<&str, String>) -> Result<Self> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let keys: Keys = serde_json::from_value(json!(variables)).unwrap();
        let traits: Traits = serde_json::from_value(entry).unwrap();
        let secrets = traits.secret_files().map(|file| (file.clone(), KEY.to_owned())).collect();
        let name = model.parse().unwrap();
        let endpoint = Endpoint::new(&name, &traits, &keys, &secrets)?;
        // Each request has a runtime of its own, which a kept connection would not outlive.
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        let http = http.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Ok(Self { model: Model::new(name, traits, endpoint, http, Arc::default()), effort: None })
    }

    pub(crate) fn ask(&self, history: &History) -> JoinHandle<Answer> {
        let (model, effort, history) = (self.model.clone(), self.effort, history.clone());
        std::thread::spawn(move || {
            let schema = json!({ "type": "object" });
            let tools = [Tool { name: "shell".to_owned(), description: "Runs it.".to_owned(), schema }];
            let (mut text, mut thinking) = (String::new(), String::new());
            let request = Request { system: "Work.", tools: &tools, history: &history, effort };
            let reply = block_on(model.reply(request, |activity| match activity {
                Activity::Text(more) => text += more,
                Activity::Thinking(more) => thinking += more,
                Activity::Retry { .. } => (text, thinking) = Default::default(),
            }));
            Answer { reply, text, thinking }
        })
    }
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

pub(crate) fn greeting() -> History {
    let mut history = History::default();
    history.tell(Part::Text("Hello".to_owned()));
    history
}
