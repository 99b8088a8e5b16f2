//! A server on the host for guests to call.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Guests name the host's loopback by their gateway's address.
pub(crate) const GATEWAY: &str = "10.213.77.1";

/// Serves HTTPS as `localhost`, always with `body`. Returns its port, its certificate and each request's head.
pub(crate) fn https_server(body: &'static str) -> (String, String, mpsc::Receiver<Vec<String>>) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the workspace builds")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![made.cert.der().clone()], made.signing_key.into()).unwrap());
    let (listener, (seen, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut tls =
                StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), socket.unwrap());
            let lines = BufReader::new(&mut tls).lines().map(Result::unwrap);
            seen.send(lines.take_while(|line| !line.is_empty()).collect()).unwrap();
            write!(tls, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    (port, made.cert.pem(), heads)
}
