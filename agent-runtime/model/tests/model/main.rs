//! All three protocols, against a server that checks each request and fails as providers do.

mod choices;
mod client;
mod conversations;
mod failures;
#[path = "../scripted/mod.rs"]
mod scripted;
