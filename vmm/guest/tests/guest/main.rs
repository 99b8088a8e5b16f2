//! The framing, the host's end against a hostile guest, and the guest init's file tools.

mod tree;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Output, Stdio};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_guest::frame::{self, Decoder};
use rewarm_guest::protocol::{
    CHUNK_BYTES, Command, CommandId, GuestMessage, HostMessage, Id, Response, Stream, Tool, WINDOW_BYTES,
};
use rewarm_guest::{Error, Event, Guest, Process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

#[test]
fn any_bytes_survive_any_splitting_of_the_stream() {
    let mut random = StdRng::seed_from_u64(1);
    let payload = |random: &mut StdRng| {
        (0..random.random_range(0..700)).map(|_| random.random_range(0..3) * 127).collect()
    };
    let sent: Vec<Vec<u8>> = (0..200).map(|_| payload(&mut random)).collect();
    let mut stream = &sent.iter().flat_map(frame::encode).collect::<Vec<_>>()[..];
    let (mut decoder, mut received) = (Decoder::default(), Vec::<Vec<u8>>::new());
    while let Some(piece) =
        stream.split_off(..random.random_range(1..900).min(stream.len())).filter(|piece| !piece.is_empty())
    {
        decoder.push(piece);
        received.extend(std::iter::from_fn(|| decoder.pop()).map(Result::unwrap));
    }
    assert_eq!(received, sent);
}

/// The guest init in a released snapshot has postcard's COBS.
#[test]
fn frames_are_interchangeable_with_postcards_around_the_longest_run() {
    for length in (245..260).chain(500..515) {
        for tail in [&[][..], &[0], &[0, 0], &[0, 1]] {
            let payload = [&vec![9; length][..], tail].concat();
            assert_eq!(postcard::from_bytes_cobs::<Vec<u8>>(&mut frame::encode(&payload)).unwrap(), payload);
            let mut decoder = Decoder::default();
            decoder.push(&postcard::to_stdvec_cobs(&payload).unwrap());
            assert_eq!(decoder.pop::<Vec<u8>>().unwrap().unwrap(), payload);
        }
    }
}

#[test]
fn a_delimiter_discards_a_frame_cut_at_any_point() {
    let whole = frame::encode(&HostMessage::Input { id: Id(1), bytes: (0..=255).chain([1, 0, 2]).collect() });
    for cut in 1..whole.len() - 1 {
        let mut decoder = Decoder::default();
        decoder.push(
            &[&whole[..cut], &[frame::DELIMITER], &frame::encode(&HostMessage::Open { epoch: 5 })].concat(),
        );
        assert!(decoder.pop::<HostMessage>().unwrap().is_err(), "cut at {cut}");
        assert!(matches!(decoder.pop(), Some(Ok(HostMessage::Open { epoch: 5 }))));
    }
}

/// Plays the guest init, after leaving `stale` bytes of an earlier epoch in the stream.
async fn running_command(stale: &[u8]) -> (Guest, Process, UnixStream) {
    let (ours, mut guest_init) = UnixStream::pair().unwrap();
    let guest = Guest::open(ours);
    let (_, process) = guest.start(Command::new(["true"])).unwrap();
    let mut decoder = Decoder::default();
    let epoch = loop {
        decoder.push(&[guest_init.read_u8().await.unwrap()]);
        if let Some(Ok(HostMessage::Open { epoch })) = decoder.pop() {
            break epoch;
        }
    };
    guest_init
        .write_all(&[stale, &[0], &frame::encode(&GuestMessage::Opened { epoch })].concat())
        .await
        .unwrap();
    guest.opened().await.unwrap();
    (guest, process, guest_init)
}

fn output(length: usize) -> Vec<u8> {
    frame::encode(&GuestMessage::Output { id: Id(1), stream: Stream::Stdout, bytes: vec![b'y'; length] })
}

#[tokio::test]
async fn what_an_earlier_epoch_left_is_ignored() {
    let stale =
        [output(3), frame::encode(&GuestMessage::Opened { epoch: 0 }), output(9)[..5].to_vec()].concat();
    let (_guest, mut process, mut guest_init) = running_command(&stale).await;
    guest_init.write_all(&frame::encode(&GuestMessage::Exited { id: Id(1), status: 4 })).await.unwrap();
    assert_eq!(process.next().await.unwrap(), Event::Exited(4));
}

#[tokio::test]
async fn each_breach_closes_the_channel_and_is_named() {
    let breaches = [
        (b"\xff\xff\xff\0".to_vec(), "malformed"),
        (vec![1; frame::MAX_FRAME_BYTES + 1], "longer than"),
        (output(WINDOW_BYTES), "overran"),
        (frame::encode(&GuestMessage::Taken { id: Id(1), cost: usize::MAX }), "never sent"),
        (frame::encode(&GuestMessage::Opened { epoch: 0 }), "unasked"),
    ];
    for (bytes, cause) in breaches {
        let (guest, mut process, mut guest_init) = running_command(&[]).await;
        guest_init.write_all(&bytes).await.unwrap();
        let error = process.next().await.unwrap_err();
        assert!(matches!(&error, Error::Protocol(message) if message.contains(cause)), "{error}");
        assert!(guest.start(Command::new(["true"])).is_err());
    }
}

#[tokio::test]
async fn a_flood_of_empty_output_is_bounded_too() {
    let (guest, _unread, mut guest_init) = running_command(&[]).await;
    guest_init.write_all(&output(0).repeat(WINDOW_BYTES / 64 + 1)).await.unwrap();
    let error = guest.call(rewarm_guest::protocol::Call::Trim).await.unwrap_err();
    assert!(error.to_string().contains("overran"), "{error}");
}

#[tokio::test]
async fn reading_output_reopens_the_window_and_a_vanished_agent_is_an_error() {
    let (_guest, mut process, mut guest_init) = running_command(&[]).await;
    for _ in 0..3 * WINDOW_BYTES / CHUNK_BYTES {
        guest_init.write_all(&output(CHUNK_BYTES)).await.unwrap();
        assert!(matches!(process.next().await, Ok(Event::Output(Stream::Stdout, _))));
    }
    drop(guest_init);
    assert!(matches!(process.next().await, Err(Error::Closed)));
}

#[tokio::test]
async fn a_command_too_large_for_a_frame_is_refused_and_the_channel_lives() {
    let (guest, _process, _agent) = running_command(&[]).await;
    assert!(matches!(guest.start(Command::new([vec![b'x'; frame::MAX_FRAME_BYTES]])), Err(Error::TooLarge)));
    assert!(!guest.is_closed());
}

#[tokio::test]
async fn a_response_to_another_request_is_a_breach_and_a_refusal_is_made_printable() {
    let (guest, _process, mut guest_init) = running_command(&[]).await;
    let mut exchange = async |id, result| {
        let response = frame::encode(&GuestMessage::Response { id: Id(id), result });
        let asked = guest.kill(CommandId(7), 9);
        tokio::join!(biased; asked, guest_init.write_all(&response)).0.unwrap_err()
    };
    assert_eq!(exchange(2, Err("a\x1b[2Jb".to_owned())).await.to_string(), "in the guest: a [2Jb");
    assert!(matches!(exchange(3, Ok(Response::Connected)).await, Error::Protocol(_)));
    assert!(guest.is_closed());
}

#[tokio::test]
async fn input_waits_for_a_guest_that_is_not_reading() {
    let (guest, _process, mut guest_init) = running_command(&[]).await;
    // Between them, their windows hold more frames than the channel's queue.
    let mut writers = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let (mut input, process) = guest.start(Command::new(["cat"])).unwrap();
        writers.spawn(async move {
            for _ in 0..4000 {
                assert!(input.write(b"x").await);
            }
            process
        });
    }
    let slow_reader = async { while guest_init.read_u8().await.is_ok() {} };
    tokio::select! {
        _ = writers.join_all() => {}
        () = slow_reader => panic!("the channel closed"),
    }
}

fn tool(tool: Tool, directory: &Path, arguments: &[&str], input: &[u8]) -> Output {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_rewarm-guest"));
    command.arg(tool.name()).args(arguments).current_dir(directory);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn unpacking_replaces_a_folder_with_a_file_and_a_file_with_a_folder() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for (root, file, nested) in [(&from, "a", "b/inner"), (&to, "b", "a/inner")] {
        fs::create_dir(root.path().join(nested).parent().unwrap()).unwrap();
        fs::write(root.path().join(file), file).unwrap();
        fs::write(root.path().join(nested), nested).unwrap();
    }
    let archive = tool(Tool::Pack, from.path(), &["a", "b"], b"").stdout;
    assert!(tool(Tool::Unpack, to.path(), &[], &archive).status.success());
    assert_eq!(fs::read_to_string(to.path().join("a")).unwrap(), "a");
    assert_eq!(fs::read_to_string(to.path().join("b/inner")).unwrap(), "b/inner");
}

#[test]
fn removing_takes_emptied_folders_along_and_passes_over_what_is_gone() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("kept/emptied")).unwrap();
    fs::write(root.path().join("kept/emptied/new\nline"), "").unwrap();
    fs::write(root.path().join("kept/file"), "").unwrap();
    assert!(tool(Tool::Remove, root.path(), &[], b"absent\0kept/emptied/new\nline\0").status.success());
    assert!(root.path().join("kept/file").exists() && !root.path().join("kept/emptied").exists());
}

#[test]
fn packing_a_missing_path_names_it() {
    let packed = tool(Tool::Pack, Path::new("/"), &["no/such/file"], b"");
    assert!(!packed.status.success() && String::from_utf8_lossy(&packed.stderr).contains("no/such/file"));
}
