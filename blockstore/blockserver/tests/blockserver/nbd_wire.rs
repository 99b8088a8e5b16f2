//! NBD, byte by byte: what no real client sends, and clients that stall.

use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use rewarm_blockserver::{Error, Protocol, Result, nbd};
use rewarm_blockstore::Flushes;

use crate::fixture::{Disk, MIB, PATIENCE, assert_same, noise};

const CLIENT_FLAGS: &[u8] = b"\0\0\0\x03";
/// The old way to choose an export.
const EXPORT_NAME: &[u8] = b"IHAVEOPT\0\0\0\x01\0\0\0\0";
const GREETING_BYTES: usize = 18;
const EXPORT_BYTES: usize = 10;
const ALLOCATION_QUERY: &[u8] = b"\0\0\0\0\0\0\0\x01\0\0\0\x0fbase:allocation";

const READ: u16 = 0;
const WRITE: u16 = 1;
const FLUSH: u16 = 3;
const CACHE: u16 = 5;
const WRITE_ZEROES: u16 = 6;
const BLOCK_STATUS: u16 = 7;

/// Sends `bytes` and hangs up. Returns what the server made of it, and all that it said.
fn converse(disk: &Disk, bytes: &[u8]) -> (Result<()>, Vec<u8>) {
    let (mut client, server) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        let server = scope.spawn(|| nbd::serve(server, &disk.overlay, Flushes::Honour));
        client.write_all(bytes).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let mut replies = Vec::new();
        client.read_to_end(&mut replies).unwrap();
        (server.join().unwrap(), replies)
    })
}

fn request(flags: u16, command: u16, offset: u64, len: u32) -> Vec<u8> {
    let (flags, command) = (flags.to_be_bytes(), command.to_be_bytes());
    [&b"\x25\x60\x95\x13"[..], &flags, &command, b"cookie..", &offset.to_be_bytes(), &len.to_be_bytes()]
        .concat()
}

struct Client(UnixStream);

impl Client {
    /// Returns nothing if the server hangs up instead of greeting.
    fn connect(disk: &Disk) -> Option<Self> {
        let mut stream = UnixStream::connect(disk.socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.read_exact(&mut [0; GREETING_BYTES]).ok()?;
        stream.write_all(CLIENT_FLAGS).unwrap();
        Some(Self(stream))
    }

    fn exchange(&mut self, bytes: &[u8], reply_len: usize) -> Vec<u8> {
        let mut reply = vec![0; reply_len];
        self.0.write_all(bytes).unwrap();
        self.0.read_exact(&mut reply).unwrap();
        reply
    }

    /// Both an option's reply and a chunk have a header of 20 bytes, which ends in the length of the rest.
    fn exchange_counted(&mut self, bytes: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let header = self.exchange(bytes, 20);
        let rest = self.exchange(&[], u32::from_be_bytes(header[16..].try_into().unwrap()) as usize);
        (header, rest)
    }

    /// Returns the type of each reply, with the top bit of an error moved down.
    fn option(&mut self, option: u32, data: &[u8]) -> Vec<u8> {
        let mut bytes =
            [b"IHAVEOPT", &option.to_be_bytes()[..], &(data.len() as u32).to_be_bytes(), data].concat();
        let mut kinds = Vec::new();
        while kinds.last().is_none_or(|&kind| kind == 4) {
            let (header, _) = self.exchange_counted(&std::mem::take(&mut bytes));
            kinds.push(header[12] | header[15]);
        }
        kinds
    }

    fn ready(disk: &Disk) -> Self {
        let mut client = Self::connect(disk).unwrap();
        client.exchange(EXPORT_NAME, EXPORT_BYTES);
        client
    }

    /// Returns the type and the payload of a reply's only chunk.
    fn chunk(&mut self, request: &[u8]) -> (u16, Vec<u8>) {
        let (header, payload) = self.exchange_counted(request);
        assert_eq!(header[..6], *b"\x66\x8e\x33\xef\0\x01");
        (u16::from_be_bytes([header[6], header[7]]), payload)
    }
}

#[test]
fn bad_requests_get_errors_and_the_connection_goes_on() {
    let mut bytes = noise(4, MIB);
    let disk = Disk::new(&bytes);
    let pack = File::options().read(true).write(true).open(disk.largest_pack()).unwrap();
    let mut intact = [0];
    pack.read_exact_at(&mut intact, 100).unwrap();
    pack.write_all_at(&[!intact[0]], 100).unwrap();
    let oversized = 32 * MIB + 1;
    let (requests, expected): (Vec<_>, Vec<u8>) = [
        (request(0, READ, 0, 512), 5),
        (request(0, READ, u64::MAX, 512), 22),
        (request(0, READ, 0, u32::MAX), 22),
        (request(0, 99, 0, 0), 22),
        (request(0x8000, FLUSH, 0, 0), 22),
        (request(0, BLOCK_STATUS, 0, 512), 22),
        (request(0, CACHE, MIB as u64 / 2, 4096), 0),
        (request(0, CACHE, MIB as u64, 1), 22),
        (request(0, WRITE_ZEROES, MIB as u64, 1), 28),
        ([request(0, WRITE, MIB as u64 - 1, 3), b"end".to_vec()].concat(), 28),
        ([request(0, WRITE, 0, oversized as u32), vec![1; oversized]].concat(), 22),
        ([request(1, WRITE, 500_000, 3), b"fua".to_vec()].concat(), 0),
    ]
    .into_iter()
    .unzip();
    let (result, replies) = converse(&disk, &[CLIENT_FLAGS, EXPORT_NAME, &requests.concat()].concat());
    result.unwrap();
    let statuses: Vec<_> =
        replies[GREETING_BYTES + EXPORT_BYTES..].chunks(16).map(|reply| reply[7]).collect();
    assert_eq!(statuses, expected);

    pack.write_all_at(&intact, 100).unwrap();
    bytes[500_000..][..3].copy_from_slice(b"fua");
    assert_same(&disk.committed(), &bytes);
}

#[test]
fn a_client_that_breaks_the_protocol_is_dropped() {
    let disk = Disk::new(b"base");
    let huge_option = b"\0\0\0\x03IHAVEOPT\0\0\0\x07\xff\xff\xff\xff";
    let junk_request = [CLIENT_FLAGS, EXPORT_NAME, b"junk"].concat();
    for bytes in [&b"GET "[..], b"\0\0\0\x03NOTMAGIC", huge_option, &junk_request] {
        assert!(matches!(converse(&disk, bytes).0, Err(Error::NbdProtocol { .. })), "{bytes:?}");
    }
}

#[test]
fn structured_replies_carry_data_extents_and_errors() {
    let disk = Disk::grown(b"base", 3 * 4096);
    let _server = disk.serve(Protocol::Nbd);
    let mut client = Client::connect(&disk).unwrap();
    let (ack, context, invalid) = (1, 4, 0x83);
    assert_eq!(client.option(10, ALLOCATION_QUERY), [invalid], "structured replies come first");
    assert_eq!(client.option(8, b"x"), [invalid]);
    assert_eq!(client.option(8, b""), [ack]);
    assert_eq!(client.option(10, b"\0\0\0\0\xff\xff\xff\xff"), [invalid]);
    assert_eq!(client.option(10, b"\0\0\0\0\0\0\0\x01\0\0\0\x05base:"), [ack]);
    assert_eq!(client.option(9, b"\0\0\0\0\0\0\0\x01\0\0\0\x05base:"), [context, ack]);
    assert_eq!(client.option(10, ALLOCATION_QUERY), [context, ack]);
    client.exchange(EXPORT_NAME, EXPORT_BYTES);

    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    assert_eq!(client.chunk(&request(0, READ, 1, 3)), (1, b"\0\0\0\0\0\0\0\x01ase".to_vec()));
    assert_eq!(client.chunk(&request(0, READ, 1, 0)), (0, Vec::new()));
    assert_eq!(client.chunk(&request(0, BLOCK_STATUS, 96, 5000)), (5, words(&[1, 4000, 0, 1000, 3])));
    assert_eq!(client.chunk(&request(8, BLOCK_STATUS, 96, 5000)), (5, words(&[1, 4000, 0])));
    for bad in
        [request(0, READ, 3 * 4096, 1), request(0, BLOCK_STATUS, 0, 0), request(0, BLOCK_STATUS, u64::MAX, 9)]
    {
        assert_eq!(client.chunk(&bad), (0x8001, b"\0\0\0\x16\0\0".to_vec()));
    }
}

#[test]
fn a_flush_on_one_connection_covers_a_write_on_another() {
    let disk = Disk::new(b"base");
    let _server = disk.serve(Protocol::Nbd);
    let (mut writer, mut flusher) = (Client::ready(&disk), Client::ready(&disk));
    assert_eq!(writer.exchange(&[&request(0, WRITE, 0, 1)[..], b"c"].concat(), 16)[7], 0);
    assert_eq!(disk.committed(), b"base");
    assert_eq!(flusher.exchange(&request(0, FLUSH, 0, 0), 16)[7], 0);
    assert_eq!(disk.committed(), b"case");
}

#[test]
fn stuck_clients_hold_up_neither_another_client_nor_the_stop() {
    let disk = Disk::grown(b"base", 64 << 20);
    let server = disk.serve(Protocol::Nbd);
    let silent = Client::connect(&disk).unwrap();
    let (mut deaf, mut halfway) = (Client::ready(&disk), Client::ready(&disk));
    deaf.exchange(&request(0, READ, 0, 16 << 20), 16);
    halfway.exchange(&[&request(0, WRITE, 0, 4)[..], b"ha"].concat(), 0);
    assert_eq!(Client::ready(&disk).exchange(&request(0, READ, 0, 4), 20)[16..], *b"base");

    disk.stop(server);
    for Client(mut stream) in [silent, deaf, halfway] {
        let ended = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
    assert_eq!(disk.contents()[..4], *b"base");
    assert!(UnixStream::connect(disk.socket()).is_err());
}

#[test]
fn a_client_past_the_limit_is_turned_away_until_another_leaves() {
    let disk = Disk::new(b"base");
    let _server = disk.serve(Protocol::Nbd);
    let mut clients: Vec<_> = (0..64).map(|_| Client::ready(&disk)).collect();
    assert!(Client::connect(&disk).is_none());
    for _ in 0..100 {
        let Client(mut leaving) = clients.pop().unwrap();
        leaving.shutdown(Shutdown::Write).unwrap();
        assert_eq!(leaving.read(&mut [0]).unwrap(), 0);
        clients.push(Client::ready(&disk));
    }
}
