//! Calls the API of a daemon, here or on another host.

mod place;

use std::fmt::Display;
use std::marker::PhantomData;
use std::path::Path;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

use self::place::{Place, Wire};
use crate::kind::{Delete, Get, Posted, Put, Streamed};
use crate::{Attachment, BYTES, Channel, Code, Control, Event, Failure, Notice, Raw, Route, socket};

type Socket = WebSocketStream<Box<dyn Wire>>;

/// A client. Each call makes a connection of its own.
#[derive(Clone, Debug)]
pub struct Client(Place);

/// What the daemon sends on a stream whose result is a `T`.
#[derive(Debug)]
pub enum Incoming<T> {
    /// An event.
    Event(Event<T>),
    /// Output.
    Data(Channel, Bytes),
}

/// The receiving half of a stream.
pub struct StreamReader<T> {
    source: SplitStream<Socket>,
    attachment: Option<Attachment>,
    result: PhantomData<fn() -> T>,
}

/// The sending half of a stream. A failure to send shows on the reader, with its cause.
pub struct StreamWriter(SplitSink<Socket, Message>);

impl Client {
    /// `build` says how new the caller is. A daemon that a command started gives way to a
    /// newer one, and never to an empty one.
    pub fn new(data_dir: &Path, build: String) -> Self {
        Self(Place::Local { data_dir: data_dir.to_owned(), build })
    }

    /// A client of the daemon that listens at an `http` or `https` address.
    pub fn remote(address: &str, token: &str) -> Result<Self, Failure> {
        Place::remote(address, token).map(Self)
    }

    /// The address of a remote daemon.
    pub fn address(&self) -> Option<String> {
        if let Place::Remote { url, .. } = &self.0 { Some(url.to_string()) } else { None }
    }

    /// Reads something.
    pub async fn get<Q: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Q, T>,
        query: &Q,
    ) -> Result<T, Failure> {
        decode(&self.request(Method::GET, &with_query(&route.path, query)?, Vec::new()).await?)
    }

    /// Reads something that is not JSON.
    pub async fn get_bytes<Q: Serialize>(
        &self,
        route: &Route<Get, (), Q, Raw>,
        query: &Q,
    ) -> Result<Bytes, Failure> {
        self.request(Method::GET, &with_query(&route.path, query)?, Vec::new()).await
    }

    /// Sends bytes.
    pub async fn put<Q: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<Put, (), Q, T>,
        query: &Q,
        body: Vec<u8>,
    ) -> Result<T, Failure> {
        decode(&self.request(Method::PUT, &with_query(&route.path, query)?, body).await?)
    }

    /// Removes something.
    pub async fn delete<Q: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<Delete, (), Q, T>,
        query: &Q,
    ) -> Result<T, Failure> {
        decode(&self.request(Method::DELETE, &with_query(&route.path, query)?, Vec::new()).await?)
    }

    /// Posts a request, and waits for its result.
    pub async fn post<B: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<impl Posted, (), B, T>,
        body: &B,
    ) -> Result<T, Failure> {
        decode(&self.request(Method::POST, &route.path, encode(body)?.into_bytes()).await?)
    }

    /// Posts a request whose result is not JSON.
    pub async fn post_for_bytes<B: Serialize>(
        &self,
        route: &Route<impl Posted, (), B, Raw>,
        body: &B,
    ) -> Result<Bytes, Failure> {
        self.request(Method::POST, &route.path, encode(body)?.into_bytes()).await
    }

    /// Opens a stream and sends its request.
    pub async fn stream<B: Serialize, T>(
        &self,
        route: &Route<impl Streamed, (), B, T>,
        request: &B,
    ) -> Result<(StreamWriter, StreamReader<T>), Failure> {
        let (host, base, caller) = self.0.addressing()?;
        let mut handshake =
            format!("ws://{host}{base}{}", route.path).into_client_request().map_err(Failure::malformed)?;
        handshake.headers_mut().extend([caller]);
        let config = WebSocketConfig::default().read_buffer_size(16 * 1024);
        let (socket, _) =
            tokio_tungstenite::client_async_with_config(handshake, self.0.connect().await?, Some(config))
                .await
                .map_err(|error| match &error {
                    tungstenite::Error::Http(response) => {
                        serde_json::from_slice(response.body().as_deref().unwrap_or_default())
                            .unwrap_or_else(|_| self.0.silent(error))
                    }
                    _ => self.0.silent(error),
                })?;
        let (mut sink, source) = socket.split();
        sink.send(Message::text(encode(request)?)).await.map_err(interrupted)?;
        Ok((StreamWriter(sink), StreamReader { source, attachment: None, result: PhantomData }))
    }

    /// Waits until no daemon holds the data directory. A remote one is not waited for.
    pub async fn wait_for_exit(&self) -> Result<(), Failure> {
        let Place::Local { data_dir, .. } = self.0.clone() else { return Ok(()) };
        let wait = move || socket::open_lock(&data_dir)?.lock_shared();
        let waited = tokio::task::spawn_blocking(wait).await.unwrap_or_else(|panic| Err(panic.into()));
        waited.map_err(|error| Failure::new(Code::Internal, error))
    }

    async fn request(&self, method: Method, route: &str, body: Vec<u8>) -> Result<Bytes, Failure> {
        let (host, base, (name, value)) = self.0.addressing()?;
        let kind = if method == Method::PUT { BYTES } else { "application/json" };
        let request = (Request::builder().method(method).uri(format!("{base}{route}")).header(HOST, host))
            .header(CONTENT_TYPE, kind)
            .header(name, value)
            .body(Full::new(Bytes::from(body)))
            .map_err(|error| Failure::new(Code::BadRequest, error))?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.0.connect().await?))
                .await
                .map_err(|error| self.0.silent(error))?;
        tokio::spawn(connection);
        // A daemon answers every request that it has read, even while it exits.
        let response = sender.send_request(request).await.map_err(|error| self.0.silent(error))?;
        let status = response.status();
        let body = response.into_body().collect().await.map_err(interrupted)?.to_bytes();
        if status.is_success() {
            return Ok(body);
        }
        Err(decode(&body)
            .unwrap_or_else(|_| Failure::new(Code::Internal, format!("the server answered {status}"))))
    }
}

impl<T: DeserializeOwned> StreamReader<T> {
    /// The command that this stream follows, if it has an id. This is known before any of its output.
    pub fn attachment(&self) -> Option<Attachment> {
        self.attachment
    }

    /// The next message. Safe to cancel.
    pub async fn next(&mut self) -> Result<Incoming<T>, Failure> {
        loop {
            match self
                .source
                .next()
                .await
                .ok_or_else(|| interrupted("it closed the connection"))?
                .map_err(interrupted)?
            {
                Message::Text(text) => match serde_json::from_str(&text) {
                    Ok(Notice::Attached(attachment)) => self.attachment = Some(attachment),
                    Err(_) => return decode(text.as_bytes()).map(Incoming::Event),
                },
                Message::Binary(bytes) => {
                    let mut channels = [Channel::Stdout, Channel::Stderr, Channel::Archive].into_iter();
                    if let Some(channel) = channels.find(|&channel| bytes.first() == Some(&(channel as u8))) {
                        return Ok(Incoming::Data(channel, bytes.slice(1..)));
                    }
                }
                _ => {}
            }
        }
    }
}

impl StreamWriter {
    /// Sends standard input, once for each [`Event::InputWanted`].
    pub async fn input(&mut self, bytes: Vec<u8>) {
        _ = self.0.send(Message::binary(bytes)).await;
    }

    /// Sends a control message.
    pub async fn control(&mut self, control: Control) {
        if let Ok(text) = encode(&control) {
            _ = self.0.send(Message::text(text)).await;
        }
    }
}

fn with_query(path: &str, query: &impl Serialize) -> Result<String, Failure> {
    let query = serde_urlencoded::to_string(query).map_err(Failure::malformed)?;
    Ok(if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") })
}

fn encode(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map_err(|error| Failure::new(Code::BadRequest, error))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(bytes).map_err(|error| {
        Failure::new(Code::Internal, format!("the daemon's answer is not understood: {error}"))
    })
}

fn interrupted(cause: impl Display) -> Failure {
    Failure::new(Code::Interrupted, format!("the daemon went away: {cause}"))
}
