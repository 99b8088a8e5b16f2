//! `doctor --model`: one real tool call.

use anyhow::Result;
use rewarm_api::{Keys, ModelName};
use rewarm_sessions::{Error, Trial, try_model};

use super::Diagnosis;
use crate::daemon::Connection;

impl Diagnosis {
    pub(super) fn check_model(&mut self, connection: &Connection, named: Option<ModelName>) -> Result<()> {
        let Ok(config) = rewarm_daemon::read_config(&connection.data_dir, &connection.context) else {
            self.record("model", Err("not tried, since the settings cannot be read".to_owned()));
            return Ok(());
        };
        let options = config.for_sessions();
        let name = match named {
            Some(name) => Some(name),
            None => crate::context::model_from_env()?.or(options.sessions.model.clone()),
        };
        let Some(name) = name else {
            self.record("model", Err(Error::NoModel.to_string()));
            return Ok(());
        };
        match tokio::runtime::Runtime::new()?.block_on(try_model(&name, &options, &Keys::from_env())) {
            Ok(trial) => self.record_trial(&name, trial),
            Err(problem) => self.record("model", Err(problem)),
        }
        Ok(())
    }

    fn record_trial(&mut self, name: &ModelName, Trial { server, protocol, limits, time }: Trial) {
        let protocol = protocol.map(|protocol| format!(" in {protocol}")).unwrap_or_default();
        let seconds = time.as_secs_f64();
        self.record(
            "model",
            Ok(format!("{name} at {server} called a tool{protocol}, and took its result, in {seconds:.1} s")),
        );
        let tokens = limits.context_tokens;
        if limits.is_context_known {
            self.record("context", Ok(format!("{tokens} tokens")));
        } else {
            self.note(
                "context",
                format!("its server does not say, so {tokens} tokens are assumed; set `context_tokens` under [models.\"{name}\"]"),
            );
        }
    }
}
