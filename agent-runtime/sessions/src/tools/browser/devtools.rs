//! The Chrome DevTools protocol over a pipe: JSON messages, each ended by a NUL.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

/// An emulated CPU takes minutes to start a browser.
const TIMEOUT: Duration = Duration::from_mins(5);
const MAX_MESSAGE_BYTES: u64 = 16 << 20;
const MAX_COMPLAINTS: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    /// The browser is fine, and the request is not.
    #[error("{0}")]
    Refused(String),
    #[error("it ended")]
    Ended,
    #[error("it did not answer in 5 minutes")]
    Silent,
}

pub(super) struct DevTools<S> {
    stream: BufReader<S>,
    last_id: u64,
    /// That of the page, once there is one.
    pub(super) session: Option<String>,
    /// Errors and dialogs of the page, until someone takes them.
    pub(super) complaints: Vec<String>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> DevTools<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream: BufReader::new(stream), last_id: 0, session: None, complaints: Vec::new() }
    }

    pub(super) async fn call(&mut self, method: &str, params: Value) -> Result<Value, Error> {
        let exchange = async {
            let id = self.send(method, params).await?;
            loop {
                let mut message = self.receive().await?;
                match message["error"]["message"].as_str() {
                    _ if message["id"] != id => self.notice(&message).await?,
                    Some(said) => return Err(Error::Refused(said.to_owned())),
                    None => return Ok(message.get_mut("result").map(Value::take).unwrap_or_default()),
                }
            }
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| Error::Silent)?
    }

    async fn send(&mut self, method: &str, params: Value) -> Result<u64, Error> {
        self.last_id += 1;
        let mut message = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            message["sessionId"] = (**session).into();
        }
        self.stream.write_all(format!("{message}\0").as_bytes()).await.map_err(|_| Error::Ended)?;
        Ok(self.last_id)
    }

    async fn receive(&mut self) -> Result<Value, Error> {
        let mut bytes = Vec::new();
        (&mut self.stream)
            .take(MAX_MESSAGE_BYTES)
            .read_until(0, &mut bytes)
            .await
            .map_err(|_| Error::Ended)?;
        bytes.strip_suffix(&[0]).and_then(|json| serde_json::from_slice(json).ok()).ok_or(Error::Ended)
    }

    async fn notice(&mut self, event: &Value) -> Result<(), Error> {
        let params = &event["params"];
        let complaint = match event["method"].as_str().unwrap_or_default() {
            "Runtime.exceptionThrown" => &params["exceptionDetails"]["exception"]["description"],
            "Runtime.consoleAPICalled" if params["type"] == "error" => &params["args"][0]["value"],
            "Inspector.targetCrashed" => return Err(Error::Ended),
            // The page stands still until it is answered.
            "Page.javascriptDialogOpening" => {
                self.send("Page.handleJavaScriptDialog", json!({ "accept": true })).await?;
                &params["message"]
            }
            _ => return Ok(()),
        };
        if self.complaints.len() < MAX_COMPLAINTS {
            self.complaints.extend(complaint.as_str().map(str::to_owned));
        }
        Ok(())
    }
}
