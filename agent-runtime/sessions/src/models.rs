//! Reaching the model that a prompt names, and trying one without a session.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rewarm_model::{Endpoint, History, Limits, Model, Part, Recall, Request, Tool, Traits};
use rewarm_types::model::{Keys, ModelName, Protocol};
use serde_json::json;

use crate::log::Log;
use crate::redact::Redactor;
use crate::{Environment, Error, Options, Result, Sessions};

/// What stands for the content of a model's secret files.
const SECRET_NAME: &str = "MODEL_TOKEN";
/// A person waits for a trial.
const TRIAL_OVERLOAD_TIMEOUT: Duration = Duration::from_secs(20);

impl Sessions {
    /// The secrets that it is reached with are kept out of `log`.
    pub(crate) async fn model(
        &self,
        name: &ModelName,
        environment: &Environment,
        log: &Log,
    ) -> Result<Model> {
        let traits = environment.options.models.get(name).cloned().unwrap_or_default();
        let secrets = secrets_of(&traits).await?;
        log.conceal(secrets.values().map(|secret| (SECRET_NAME, &**secret)));
        let endpoint = Endpoint::new(name, &traits, &environment.keys, &secrets)?;
        Ok(Model::new(name.clone(), traits, endpoint, self.http().await?.clone(), Arc::clone(&self.catalog)))
    }
}

/// Fails if a model cannot be asked at all, as for lack of a key. It sends nothing to the provider.
pub async fn check_model(name: &ModelName, options: &Options, keys: &Keys) -> Result<()> {
    let traits = options.models.get(name).cloned().unwrap_or_default();
    Endpoint::new(name, &traits, keys, &secrets_of(&traits).await?)?;
    Ok(())
}

async fn secrets_of(traits: &Traits) -> Result<BTreeMap<PathBuf, String>> {
    let mut secrets = BTreeMap::new();
    for file in traits.secret_files() {
        secrets.insert(file.clone(), rewarm_network::load_secret(file).await?);
    }
    Ok(secrets)
}

/// How a model did when it was asked for a tool call, and then given the result.
pub struct Trial {
    /// The scheme, host and port of its server.
    pub server: String,
    /// What that server turned out to speak.
    pub protocol: Option<Protocol>,
    /// Its limits.
    pub limits: Limits,
    /// How long the two requests took.
    pub time: Duration,
}

/// Has a model make one tool call, as it would in a session. The error is one line, with no secret in it.
pub async fn try_model(name: &ModelName, options: &Options, keys: &Keys) -> Result<Trial, String> {
    let mut redactor = Redactor::default();
    redactor.add(keys.secrets());
    let trial = async {
        let mut traits = options.models.get(name).cloned().unwrap_or_default();
        traits.overload_timeout = TRIAL_OVERLOAD_TIMEOUT;
        let secrets = secrets_of(&traits).await?;
        redactor.add(secrets.values().map(|secret| (SECRET_NAME, &**secret)));
        let endpoint = Endpoint::new(name, &traits, keys, &secrets)?;
        call_a_tool(&Model::new(
            name.clone(),
            traits,
            endpoint,
            crate::sessions::http_client()?,
            Arc::default(),
        ))
        .await
    };
    trial.await.map_err(|error| redactor.text_of(error.to_string().as_bytes()))
}

async fn call_a_tool(model: &Model) -> Result<Trial> {
    let tools = [Tool {
        name: "shell".to_owned(),
        description: "Runs a command.".to_owned(),
        schema: json!({ "type": "object", "properties": { "command": { "type": "string" } }, "required": ["command"] }),
    }];
    let ask = async |history: &History| {
        let system = "Run what you are asked to with the `shell` tool, and then say what it printed.";
        model.reply(Request { system, tools: &tools, history, effort: None }, |_| {}).await
    };
    let started = Instant::now();
    let mut history = History::default();
    history.tell(Part::Text("Run: echo blue".to_owned()));
    let reply = ask(&history).await?;
    if !reply.calls().any(|call| call.name == "shell" && call.object()["command"].is_string()) {
        let said = reply.text().split_whitespace().collect::<Vec<_>>().join(" ");
        return Err(Error::Invalid(format!(
            "it replied without a valid tool call: \"{said:.200}\"; choose a model that calls tools, and turn them on in its server"
        )));
    }
    history.hear(&reply, Recall::Whole);
    for call in reply.calls() {
        let text = "blue".to_owned();
        history.tell(Part::Result { call: call.id.clone(), text, is_error: false, images: Vec::new() });
    }
    ask(&history).await?;
    let time = started.elapsed();
    Ok(Trial { server: model.origin(), protocol: reply.protocol, limits: model.limits().await, time })
}
