//! Blocking work on the store as part of a stream: its progress, its cancellation, and its bytes in and out.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Buf, Bytes};
use rewarm_api::{Channel, Event, MAX_INPUT_BYTES, Upload};
use rewarm_blockstore::Meter;
use rewarm_diskfile::Input;
use rewarm_types::image::Progress;
use tokio::sync::mpsc;

use crate::Result;
use crate::http::stream::{Peer, Sender};

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// How many pieces of input may wait: as many as an ingest takes at once, so that the client goes on sending meanwhile.
const QUEUED_INPUTS: usize = (16 << 20) / MAX_INPUT_BYTES;

/// Dropping the future, as a client's leaving does, cancels the work.
pub(crate) async fn run<T: Send + 'static>(
    sender: &Sender,
    step: String,
    work: impl FnOnce(&Meter) -> rewarm_storage::Result<T> + Send + 'static,
) -> Result<T> {
    sender.event(Event::Progress(Progress::Step(step))).await;
    let watched = Watched(Arc::default());
    let meter = Arc::clone(&watched.0);
    let report = async {
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let (done_bytes, total_bytes) = watched.0.read();
            sender.event(Event::Advanced { done_bytes, total_bytes }).await;
        }
    };
    tokio::select! {
        result = rewarm_machine::blocking(move || work(&meter)) => Ok(result?),
        never = report => never,
    }
}

/// [`run`], with nobody to tell.
pub(crate) async fn unattended<T: Send + 'static>(
    work: impl FnOnce(&Meter) -> rewarm_storage::Result<T> + Send + 'static,
) -> Result<T> {
    let watched = Watched(Arc::default());
    let meter = Arc::clone(&watched.0);
    Ok(rewarm_machine::blocking(move || work(&meter)).await?)
}

/// [`run`], for work that reads a file.
pub(crate) async fn run_on_upload<T: Send + 'static>(
    peer: &mut Peer,
    upload: Upload,
    step: String,
    work: impl FnOnce(Input<'_>, &Meter) -> rewarm_storage::Result<T> + Send + 'static,
) -> Result<T> {
    let Peer { sender, input, .. } = peer;
    if let Upload::Path(path) = upload {
        return run(sender, step, move |meter| work(Input::Path(&path), meter)).await;
    }
    let (queue, chunks) = mpsc::channel(QUEUED_INPUTS);
    let receive = async {
        sender.event(Event::InputWanted).await;
        while let Some(bytes) = input.recv().await {
            sender.event(Event::InputWanted).await;
            if queue.send(bytes).await.is_err() {
                break;
            }
        }
        drop(queue);
        std::future::pending().await
    };
    let work =
        move |meter: &Meter| work(Input::Stream(&mut Received { chunks, current: Bytes::new() }), meter);
    tokio::select! {
        result = run(sender, step, work) => result,
        never = receive => never,
    }
}

struct Watched(Arc<Meter>);

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// The client's input. If the client goes, this ends early, and nobody is left to name the result.
struct Received {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Received {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty()
            && let Some(chunk) = self.chunks.blocking_recv()
        {
            self.current = chunk;
        }
        (&mut self.current).reader().read(buf)
    }
}

/// The client's standard output, for blocking code.
pub(crate) struct Output(pub(crate) Sender);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_INPUT_BYTES)];
        tokio::runtime::Handle::current().block_on(self.0.data(Channel::Stdout, bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
