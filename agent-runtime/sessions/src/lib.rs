//! Coding sessions: a prompt in, a verified pull request out.
//!
//! A session is an append-only log of [`Event`]s, and all else about it is derived from that. So whichever daemon
//! reads the log can go on with it. The loop runs here, on the host. A leased VM only runs its tools, and never
//! holds a model's key or a forge's token.
#![forbid(unsafe_code)]

mod booking;
mod closing;
mod driver;
mod environment;
mod error;
mod forge_access;
mod front_matter;
mod history;
mod hooks;
mod index;
mod knowledge;
mod log;
mod logins;
mod memories;
mod models;
mod moving;
mod options;
mod pictures;
mod queue;
mod redact;
mod retry;
mod secrets;
mod sessions;
mod tools;
mod turn;
mod work;

pub use rewarm_forge::Right;

pub use environment::{Confine, Environment, Requester, Task};
pub use error::{Error, Result};
pub use history::Point;
pub use hooks::Hook;
pub use index::Listed;
pub use log::{Follower, Update};
pub use logins::Redeemed;
pub use models::{Trial, check_model, try_model};
pub use options::{AgentOptions, ForgeOptions, McpServer, Options, SessionOptions};
pub use queue::{Edit, Withdrawal};
pub use retry::Retry;
pub use secrets::{MAX_SECRETS, check_variable};
pub use sessions::{Sessions, Spent, http_client};

/// The JSON of a value that this crate defines, which always has one.
fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(Error::Record)
}

/// Stands for some bytes, in the log.
fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}

/// An operator's program on the host. The daemon's own environment may hold keys, so it gets little of that.
fn host_command(program: &str, arguments: &[String]) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    let kept = ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.args(arguments).env_clear().envs(kept);
    command
}
