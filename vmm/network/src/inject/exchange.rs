//! Carries HTTP/1.1 between a guest and one connection to its server. Bodies stream, both ways.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::Interception;
use super::request::{MISDIRECTED, Refusal, normalize};
use crate::stream::Stream;

/// Also the longest head of a request or a response.
const BUFFER_BYTES: usize = 64 * 1024;

type Answer = Response<Either<Incoming, Full<Bytes>>>;

struct Exchange<'a> {
    interception: &'a Interception,
    sender: Mutex<SendRequest<Incoming>>,
    wants_upgrade: AtomicBool,
    /// Both ends of a WebSocket that the server has accepted.
    upgrades: Mutex<Option<[OnUpgrade; 2]>>,
}

pub(super) async fn serve(
    interception: &Interception,
    guest: Box<dyn Stream>,
    server: Box<dyn Stream>,
) -> hyper::Result<()> {
    let mut client = client::conn::http1::Builder::new();
    client.preserve_header_case(true).title_case_headers(true).max_buf_size(BUFFER_BYTES);
    let (sender, to_server) = client.handshake(TokioIo::new(server)).await?;
    let exchange =
        Exchange { interception, sender: sender.into(), wants_upgrade: false.into(), upgrades: None.into() };
    let service = service_fn(|request| exchange.answer(request));
    let mut to_guest = pin!(guest_side().serve_connection(TokioIo::new(guest), service).with_upgrades());

    // Dropped as it ends, so that its failure reaches the guest through the request or the body that it cuts short.
    let mut to_server = pin!(async { drop(to_server.with_upgrades().await) });

    tokio::select! {
        () = &mut to_server => {
            // This would put `Connection: close` in the answer that starts a WebSocket.
            if !exchange.wants_upgrade.load(Ordering::Relaxed) {
                to_guest.as_mut().graceful_shutdown();
            }
            to_guest.await?;
        }
        ended = &mut to_guest => {
            ended?;
            if exchange.upgrades.lock().await.is_some() {
                to_server.await;
            }
        }
    }

    let upgrades = exchange.upgrades.lock().await.take();
    if let Some([guest, server]) = upgrades {
        let (mut guest, mut server) = (TokioIo::new(guest.await?), TokioIo::new(server.await?));
        // Either end sees a failure of the other as a TLS or WebSocket stream that was cut short.
        _ = tokio::io::copy_bidirectional(&mut guest, &mut server).await;
    }
    Ok(())
}

/// Tells the guest, in answer to its first request, why there is no server.
pub(super) async fn fail(guest: Box<dyn Stream>, why: &str) -> hyper::Result<()> {
    let service =
        service_fn(|_| std::future::ready(Ok::<_, Infallible>(own_answer(StatusCode::BAD_GATEWAY, why))));
    guest_side().serve_connection(TokioIo::new(guest), service).await
}

impl Exchange<'_> {
    /// An error closes the guest's connection, as the server has closed its own.
    async fn answer(&self, mut request: Request<Incoming>) -> hyper::Result<Answer> {
        let Interception { hosts, port, plain_http, .. } = self.interception;
        let guest_upgrade = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let refuse = |Refusal { status, why }| {
            self.interception.deny(&hosts[0], why);
            Ok(own_answer(status, why))
        };
        match normalize(&mut head, *port).map(|name| name.filter(|name| hosts.contains(name))) {
            Ok(Some(host)) => match self.interception.headers(&host).await {
                Ok(headers) => head.headers.extend(headers),
                Err(error) => {
                    self.interception.deny(&host, error);
                    return Ok(own_answer(StatusCode::BAD_GATEWAY, "the host cannot read the credential"));
                }
            },
            // Without a handshake to tell them apart, other sites at this address come here too.
            Ok(None) if *plain_http => {}
            Ok(None) => return refuse(MISDIRECTED),
            Err(refusal) => return refuse(refusal),
        }

        let wants_upgrade = head.headers.contains_key(header::UPGRADE);
        self.wants_upgrade.store(wants_upgrade, Ordering::Relaxed);
        let mut sender = self.sender.lock().await;
        sender.ready().await?;
        let mut response = sender.send_request(Request::from_parts(head, body)).await?;
        if wants_upgrade && response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *self.upgrades.lock().await = Some([guest_upgrade, hyper::upgrade::on(&mut response)]);
        } else {
            self.wants_upgrade.store(false, Ordering::Relaxed);
        }
        if response.headers().contains_key(header::TRANSFER_ENCODING) {
            response.headers_mut().remove(header::CONTENT_LENGTH);
        }
        Ok(response.map(Either::Left))
    }
}

fn guest_side() -> server::conn::http1::Builder {
    let mut builder = server::conn::http1::Builder::new();
    builder.preserve_header_case(true).auto_date_header(false).half_close(true).max_buf_size(BUFFER_BYTES);
    builder
}

fn own_answer(status: StatusCode, why: &str) -> Answer {
    let mut answer = Response::new(Either::Right(Full::from(format!("rewarm: {why}\n"))));
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    answer
}
