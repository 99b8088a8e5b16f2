//! A command in one request, for clients that do not stream.

use rewarm_api::{Channel, Finished, MAX_INPUT_BYTES, Outcome};

use crate::Result;
use crate::http::stream::Peer;

/// How much of each output is returned. The end is kept, since that is where a failure shows.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// Runs a command with `input`, and gathers its output.
pub(crate) async fn run<Work: Future<Output = Result<Outcome>>>(
    input: String,
    command: impl FnOnce(Peer) -> Work,
) -> Result<Finished> {
    let (peer, mut messages) = Peer::with_input(input.as_bytes().chunks(MAX_INPUT_BYTES));
    let gather = async {
        let mut outputs = [Vec::new(), Vec::new()];
        let mut truncated = false;
        while let Some(message) = messages.recv().await {
            let axum::extract::ws::Message::Binary(bytes) = message else { continue };
            let Some((&channel, bytes)) = bytes.split_first() else { continue };
            let output = &mut outputs[usize::from(channel == Channel::Stderr as u8)];
            output.extend_from_slice(bytes);
            truncated |= output.len() > MAX_OUTPUT_BYTES;
            output.drain(..output.len().saturating_sub(MAX_OUTPUT_BYTES));
        }
        (outputs.map(|output| String::from_utf8_lossy(&output).into_owned()), truncated)
    };
    let (outcome, ([stdout, stderr], truncated)) = tokio::join!(command(peer), gather);
    Ok(Finished { outcome: outcome?, stdout, stderr, truncated })
}
