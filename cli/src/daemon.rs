//! Reaching the daemon.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result};
use rewarm_api::kind::{Delete, Get, Posted, Streamed};
use rewarm_api::{
    Caller, Client, Code, Context, Control, Event, Failure, Incoming, Keys, MAX_INPUT_BYTES, MAX_PAGE_ITEMS,
    Nothing, Page, Paging, Route, StreamWriter, routes,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc};

use crate::progress::{ProgressDisplay, say};

/// Long enough for an exiting daemon to finish.
const START_LIMIT: Duration = Duration::from_secs(30);

/// Long enough for a daemon that waits to take the data directory first.
const TAKEOVER_TIME: Duration = Duration::from_secs(2);
const MAX_TAKEOVERS: usize = 2;

/// One command's link to the daemon.
pub(crate) struct Connection {
    pub(crate) client: Client,
    /// Whether the daemon is the one that `--server` names. This host's files and keys are nothing to that.
    pub(crate) is_remote: bool,
    pub(crate) data_dir: PathBuf,
    pub(crate) context: Context,
    pub(crate) progress: ProgressDisplay,
}

/// How new this program is: its version, then its file's age. Later builds sort after earlier ones.
pub(crate) fn build() -> String {
    let modified = std::fs::metadata("/proc/self/exe").and_then(|metadata| metadata.modified());
    let seconds = modified.ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let version =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    format!(
        "{}-{:012}",
        version.map(|part| format!("{part:0>5}")).join("."),
        seconds.unwrap_or_default().as_secs()
    )
}

/// The attempts at one call.
pub(crate) struct Attempts {
    /// Where to start a daemon if none answers.
    data_dir: Option<PathBuf>,
    deadline: Instant,
    pause: Duration,
}

impl Attempts {
    pub(crate) fn new(data_dir: Option<PathBuf>) -> Self {
        Self { data_dir, deadline: Instant::now() + START_LIMIT, pause: Duration::ZERO }
    }

    /// Returns once another is worth making. The daemon began no work on a request that failed in these ways.
    pub(crate) async fn after(&mut self, failure: Failure) -> Result<()> {
        let data_dir = self.data_dir.as_ref().filter(|_| failure.code == Code::NoDaemon);
        if (data_dir.is_none() && ![Code::TooManyRequests, Code::Moving].contains(&failure.code))
            || Instant::now() > self.deadline
        {
            return Err(failure.into());
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).clamp(Duration::from_millis(5), Duration::from_millis(250));
        #[cfg(feature = "host")]
        if let Some(data_dir) = data_dir {
            crate::starting::start_daemon(data_dir)?;
        }
        Ok(())
    }
}

impl Connection {
    /// Makes a call, starting a daemon first if none answers.
    pub(crate) async fn call<T>(&self, call: impl AsyncFn(&Client) -> Result<T, Failure>) -> Result<T> {
        let mut attempts = Attempts::new(self.local_data_dir());
        loop {
            match call(&self.client).await {
                Ok(result) => return Ok(result),
                Err(failure) => attempts.after(failure).await?,
            }
        }
    }

    pub(crate) fn local_data_dir(&self) -> Option<PathBuf> {
        (!self.is_remote).then(|| self.data_dir.clone())
    }

    pub(crate) fn require_local(&self, what: &str) -> Result<(), Failure> {
        let refusal = || {
            Failure::new(
                Code::BadRequest,
                format!("{what} works only on the daemon's own host, without --server"),
            )
        };
        if self.is_remote { Err(refusal()) } else { Ok(()) }
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller { context: self.context.clone(), keys: (!self.is_remote).then(Keys::from_env) }
    }

    /// Every page of a list.
    pub(crate) async fn list<Query: Serialize + From<Paging>, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Query, Page<T>>,
    ) -> Result<Vec<T>> {
        self.list_up_to(route, usize::MAX, Query::from).await
    }

    /// The first `count` items of a list. `query` makes the query for each page.
    pub(crate) async fn list_up_to<Query: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Query, Page<T>>,
        count: usize,
        query: impl Fn(Paging) -> Query,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut cursor = None;
        while all.len() < count {
            let limit = u16::try_from(count - all.len()).unwrap_or(u16::MAX).min(MAX_PAGE_ITEMS);
            let paging = Paging { limit: Some(limit), cursor };
            let Page { items, next, unreadable } = self.query(route, &query(paging)).await?;
            unreadable.iter().for_each(|problem| say(&format!("warning: {problem}")));
            all.extend(items);
            if next.is_none() {
                break;
            }
            cursor = next;
        }
        Ok(all)
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, route: &Route<Get, (), Nothing, T>) -> Result<T> {
        self.query(route, &Nothing {}).await
    }

    pub(crate) async fn query<Query: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Query, T>,
        query: &Query,
    ) -> Result<T> {
        self.call(async |client| client.get(route, query).await).await
    }

    pub(crate) async fn delete<T: DeserializeOwned>(
        &self,
        route: &Route<Delete, (), Nothing, T>,
    ) -> Result<T> {
        self.call(async |client| client.delete(route, &Nothing {}).await).await
    }

    /// Removes the VM, the image or the disk `name` at `route`. `None` if its record was too damaged to show.
    pub(crate) async fn remove<T: DeserializeOwned>(
        &self,
        route: &Route<Delete, (), Nothing, T>,
        name: impl Display,
    ) -> Result<Option<T>> {
        let removed = self.delete(route).await;
        let is_damaged = |error: &anyhow::Error| {
            error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == Code::Damaged)
        };
        if removed.as_ref().is_err_and(is_damaged)
            && self.delete(&routes::REMOVE_UNREADABLE.at(name.to_string())).await.is_ok()
        {
            return Ok(None);
        }
        removed.map(Some)
    }

    pub(crate) async fn post<Body: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<impl Posted, (), Body, T>,
        body: &Body,
    ) -> Result<T> {
        self.call(async |client| client.post(route, body).await).await
    }

    /// Opens a stream and shows its progress until the result comes.
    pub(crate) async fn follow<Request: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<impl Streamed, (), Request, T>,
        request: &Request,
    ) -> Result<T> {
        again_after_takeover(async || {
            self.exchange(route, request, Pipes { input: None, output: None }).await
        })
        .await
    }

    /// [`Self::follow`], for a stream that takes or gives a file.
    pub(crate) async fn exchange<Request: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<impl Streamed, (), Request, T>,
        request: &Request,
        Pipes { input, mut output }: Pipes<'_>,
    ) -> Result<T> {
        let (mut writer, mut reader) = self.call(async |client| client.stream(route, request).await).await?;
        let wanted = Notify::new();
        let receive = async {
            loop {
                match reader.next().await? {
                    Incoming::Event(Event::Progress(progress)) => self.progress.show(progress),
                    Incoming::Event(Event::Advanced { done_bytes, total_bytes }) => {
                        self.progress.advance((done_bytes, total_bytes));
                    }
                    Incoming::Event(Event::Done(result)) => {
                        self.progress.finish();
                        return Ok(result);
                    }
                    Incoming::Event(Event::Failed(failure)) => return Err(failure.into()),
                    Incoming::Event(Event::InputWanted | Event::FilesWanted) => wanted.notify_one(),
                    Incoming::Event(
                        Event::Copied(_)
                        | Event::Changed(_)
                        | Event::Health(_)
                        | Event::Logged(_)
                        | Event::Replying(_)
                        | Event::Thinking(_)
                        | Event::Printing(_)
                        | Event::Present(_),
                    ) => {}
                    Incoming::Data(_, bytes) => output.iter_mut().try_for_each(|output| output(&bytes))?,
                }
            }
        };
        let send = async {
            if let Some(input) = input {
                send_file(input, &mut writer, &wanted).await.context("cannot read the input")?;
            }
            std::future::pending().await
        };
        tokio::select! {
            result = receive => result,
            failure = send => failure,
        }
    }
}

/// Repeats a request whose build a daemon has ended, to make way for another daemon.
pub(crate) async fn again_after_takeover<T>(request: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 0..MAX_TAKEOVERS {
        match request().await {
            Err(error)
                if error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == Code::NoDaemon) =>
            {
                say(&format!("{error}; asking again"));
                tokio::time::sleep(TAKEOVER_TIME).await;
            }
            result => return result,
        }
    }
    request().await
}

/// What travels on a stream beside its events.
pub(crate) struct Pipes<'a> {
    pub(crate) input: Option<File>,
    pub(crate) output: Option<&'a mut Sink<'a>>,
}

type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// The file is read on a thread of its own, which may wait for ever on a pipe.
async fn send_file(file: File, writer: &mut StreamWriter, wanted: &Notify) -> io::Result<()> {
    let (queue, mut chunks) = mpsc::channel(2);
    std::thread::spawn(move || {
        loop {
            let mut chunk = Vec::with_capacity(MAX_INPUT_BYTES);
            let read = (&file).take(MAX_INPUT_BYTES as u64).read_to_end(&mut chunk);
            if matches!(read, Ok(0)) || queue.blocking_send(read.map(|_| chunk)).is_err() {
                return;
            }
        }
    });
    while let Some(chunk) = chunks.recv().await {
        let chunk = chunk?;
        wanted.notified().await;
        writer.input(chunk).await;
    }
    writer.control(Control::CloseInput).await;
    Ok(())
}
