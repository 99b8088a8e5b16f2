//! URLs, keys and endpoints.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use rewarm_blockstore::remote::{Bucket, Credentials, Remote};
use rewarm_blockstore::{Error, Meter, Result};
use tempfile::TempDir;

use crate::fixture::{Far, Near, assert_fails};
use crate::seaweedfs::{BUCKET, SECRET_KEY, Seaweedfs};

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hidden")];

fn at(endpoint: &str) -> Result<Remote> {
    Remote::open("s3://bucket", &KEYS.into_iter().chain([("AWS_ENDPOINT", endpoint)]).collect())
}

#[test]
fn a_folder_is_created_by_a_push_alone_whatever_its_name() {
    let (dir, near) = (TempDir::new().unwrap(), Near::new());
    let url = format!("file://{}/a b/c%20%25%23é/", dir.path().display());
    let (remote, pin) = (Remote::open(&url, &Credentials::default()).unwrap(), near.put(b"one"));
    assert_eq!(remote.record("a").unwrap(), None);
    assert_fails(
        near.pull(&remote, &[pin.manifest()], false, &Meter::default()),
        &["nothing has been pushed"],
    );
    assert!(!dir.path().join("a b").exists());

    near.push(&remote, std::slice::from_ref(&pin), &Meter::default()).unwrap();
    assert!(dir.path().join("a b/c %#é/version").exists());
    let to = Near::new();
    to.pull(&remote, &[pin.manifest()], true, &Meter::default()).unwrap();
    to.assert_holds(pin.manifest(), b"one");
}

#[test]
fn a_malformed_url_or_endpoint_is_refused() {
    let open = |url| Remote::open(url, &Credentials::default());
    for url in ["", "/dir", "file:dir", "file://dir/more", "s3://", "s3://bucket:9000", "gs://bucket"] {
        assert_fails(open(url), &["s3://BUCKET[/PREFIX] or file:///DIR"]);
    }
    assert_fails(open("file:///a#b"), &["%23"]);
    assert_fails(open("file:///a%00b"), &["control character"]);
    for endpoint in ["127.0.0.1:9000", "http://", "http://127.0.0.1/a b", "http://id:hidden@127.0.0.1"] {
        assert_fails(at(endpoint), &["AWS_ENDPOINT", "http[s]://HOST"]);
    }
    assert!(!open("s3://id:hidden@bucket").unwrap_err().to_string().contains("hidden"));
}

#[test]
fn a_bucket_without_keys_is_refused_before_any_request() {
    let half_sources = [
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SKIP_SIGNATURE", "false"),
        ("AWS_ROLE_ARN", "role"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:1"),
        ("AWS_METADATA_ENDPOINT", ""),
    ];
    for variable in half_sources {
        let credentials = [variable, ("AWS_ENDPOINT_URL", "http://127.0.0.1:1")].into_iter().collect();
        assert_fails(
            Remote::open("s3://bucket", &credentials),
            &["AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"],
        );
    }
}

#[test]
fn credentials_cross_a_socket_but_are_not_shown() {
    let credentials: Credentials = KEYS.into_iter().chain([("HOME", "/root")]).collect();
    let sent = serde_json::to_string(&credentials).unwrap();
    assert!(sent.contains("hidden") && !sent.contains("HOME"));
    assert_eq!(serde_json::from_str::<Credentials>(&sent).unwrap(), credentials);
    assert!(!format!("{credentials:?} {:?}", at("http://127.0.0.1:1")).contains("hidden"));
}

#[test]
fn a_wrong_key_or_bucket_is_named_as_the_cause() {
    let variables = Seaweedfs::shared().variables();
    let record = |bucket: &str, secret: &str| {
        let credentials = variables.clone().into_iter().chain([("AWS_SECRET_ACCESS_KEY", secret.into())]);
        Remote::open(&format!("s3://{bucket}"), &credentials.collect())?.record("a")
    };
    assert_fails(record(BUCKET, "wrong"), &[BUCKET, "403", "SignatureDoesNotMatch"]);
    assert_fails(record("absent", SECRET_KEY), &["s3://absent", "NoSuchBucket"]);
}

/// An S3 server that has only a remote's marker, and gives `status` to every write. Returns its endpoint.
fn server_answering_writes_with(status: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<_> = stream
                .by_ref()
                .lines()
                .map(|line| line.unwrap())
                .take_while(|line| !line.is_empty())
                .collect();
            assert!(head[0].contains("/version "), "nothing but the marker may be touched: {head:?}");
            let (status, body) = if head[0].starts_with("PUT") {
                stream.read_exact(&mut [0; 12]).unwrap();
                (status, "")
            } else {
                ("200 OK", "RWRMREMO\x01\0\0\0")
            };
            let headers = format!("ETag: \"1\"\r\nConnection: close\r\nContent-Length: {}", body.len());
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").unwrap();
        }
    });
    endpoint
}

#[test]
fn a_bucket_that_ignores_or_lacks_conditional_writes_is_refused() {
    let (near, meter, refusal) = (Near::new(), Meter::default(), ["s3://bucket", "conditional writes"]);
    for status in ["200 OK", "501 Not Implemented"] {
        let endpoint = server_answering_writes_with(status);
        let remote = at(&endpoint).unwrap();
        assert_fails(near.push(&remote, &[near.put(b"one")], &meter), &refusal);
        assert_fails(near.collect_remote(&remote, std::time::Duration::ZERO, &meter), &refusal);
        let credentials = KEYS.into_iter().chain([("AWS_ENDPOINT", &*endpoint)]).collect();
        assert_fails(Bucket::open("s3://bucket", &credentials).unwrap().settle("id", vec![1]), &refusal);
    }
}

#[test]
fn conditional_writes_are_checked_only_once() {
    let (far, near) = (Far::s3(), Near::new());
    far.seed(b"one");
    let remote = Remote::open(&far.url, &far.credentials).unwrap();
    let [first, second] = [(); 2].map(|()| near.push(&remote, &[], &Meter::default()).unwrap().requests);
    assert_eq!(first, second + 1);
}

#[test]
fn a_dead_or_silent_endpoint_fails() {
    assert_fails(at("http://127.0.0.1:1").unwrap().record("a"), &["s3://bucket", "Connection refused"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_fails(
        at(&format!("http://{}", silent.local_addr().unwrap())).unwrap().record("a"),
        &["timed out"],
    );
}

#[test]
fn cancelling_ends_the_wait_for_a_server() {
    let (silent, near, meter) = (TcpListener::bind("127.0.0.1:0").unwrap(), Near::new(), Meter::default());
    let remote = at(&format!("http://{}", silent.local_addr().unwrap())).unwrap();
    std::thread::scope(|scope| {
        let push = scope.spawn(|| near.push(&remote, &[], &meter));
        let _connection = silent.accept().unwrap();
        meter.cancel();
        assert!(matches!(push.join().unwrap(), Err(Error::Cancelled)));
    });
}

#[test]
fn a_remote_works_from_another_runtime() {
    let dir = TempDir::new().unwrap();
    let remote = Remote::open(&format!("file://{}", dir.path().display()), &Credentials::default()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let record =
            tokio::task::spawn_blocking(move || (remote.record("a").unwrap(), remote)).await.unwrap();
        assert_eq!(record.0, None);
    });
}
