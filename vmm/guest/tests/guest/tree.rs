//! Copies between the host and a guest, with the guest writing whatever archive it likes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rewarm_guest::tree;
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink};

/// Each entry is its kind, its name, and its content or what it links to. Nothing is checked.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, mut content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if matches!(kind, Symlink | Link) {
            header.set_link_name_literal(std::mem::take(&mut content)).unwrap();
        }
        header.set_entry_type(kind);
        header.set_mode(0o6755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Every path under `root`, with its mode and its content or link.
fn listing(root: &Path) -> Vec<(PathBuf, u32, Vec<u8>)> {
    let (mut pending, mut found) = (vec![root.to_owned()], Vec::new());
    while let Some(path) = pending.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let content = if metadata.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            Vec::new()
        } else if metadata.is_symlink() {
            fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        found.push((path.strip_prefix(root).unwrap().to_owned(), metadata.permissions().mode(), content));
    }
    found.sort();
    found
}

fn packed(source: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    tree::pack(&[source], &mut bytes, |path| panic!("{} was left out", path.display())).unwrap();
    bytes
}

#[test]
fn modes_links_and_long_names_survive() {
    let root = tempfile::tempdir().unwrap();
    let (source, long) = (root.path().join("source"), "é".repeat(120));
    for folder in ["empty", "locked/inner", &long] {
        fs::create_dir_all(source.join(folder)).unwrap();
    }
    fs::write(source.join("locked/inner/new\nline"), vec![7; 100_001]).unwrap();
    fs::write(source.join(&long).join(&long), "").unwrap();
    symlink("a//./dangling/", source.join("short")).unwrap();
    symlink(format!("/{long}"), source.join("long")).unwrap();
    for (path, mode) in [("locked/inner/new\nline", 0o751), ("locked/inner", 0o500), ("empty", 0o777)] {
        fs::set_permissions(source.join(path), Permissions::from_mode(mode)).unwrap();
    }
    tree::unpack(&packed(&source)[..], &root.path().join("copy")).unwrap();
    assert_eq!(listing(&root.path().join("copy")), listing(&source));
    for name in ["source", "copy"] {
        fs::set_permissions(root.path().join(name).join("locked/inner"), Permissions::from_mode(0o700))
            .unwrap();
    }
}

#[test]
fn no_archive_changes_anything_outside_its_target() {
    let root = tempfile::tempdir().unwrap();
    let (outside, inside) = (root.path().join("outside"), root.path().join("inside"));
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("secret"), "kept").unwrap();
    let (before, absolute) = (listing(&outside), outside.join("new"));
    let top = (Directory, "top", "");
    let link = (Symlink, "top/link", "../../outside");
    let refused: &[&[_]] = &[
        &[],
        &[top, (Regular, "top/../../outside/new", "evil")],
        &[top, (Directory, "top/..", ""), (Regular, "top/../new", "evil")],
        &[top, (Regular, absolute.to_str().unwrap(), "evil")],
        &[top, (Regular, "beside", "evil")],
        &[(Directory, "", ""), (Directory, "..", "")],
        &[(Regular, "top", "file"), (Regular, "beside", "evil")],
        &[(Symlink, "top", "../outside")],
        &[top, link, (Regular, "top/link/new", "evil")],
        &[top, link, (Directory, "top/link", ""), (Regular, "top/link/new", "evil")],
        &[top, link, (Directory, "top/link/", "")],
        &[top, (Directory, "top/link", ""), link, (Regular, "top/link/new", "evil")],
        &[top, (Link, "top/hard", "../outside/secret")],
        &[top, (Char, "top/device", "")],
        &[top, (Fifo, "top/pipe", "")],
    ];
    for entries in refused {
        fs::create_dir(&inside).unwrap();
        assert!(tree::unpack(&archive(entries)[..], &inside.join("target")).is_err(), "{entries:?}");
        assert_eq!(listing(&outside), before, "{entries:?}");
        assert!(fs::read_dir(&inside).unwrap().all(|entry| entry.unwrap().file_name() == "target"));
        fs::remove_dir_all(&inside).unwrap();
    }

    // A link that an earlier copy left is replaced, or is an error, and is never followed.
    let planted = archive(&[top, (Symlink, "top/link", "../outside/secret")]);
    tree::unpack(&planted[..], &inside).unwrap();
    assert!(tree::unpack(&archive(&[(Regular, "link", "evil")])[..], &inside.join("link")).is_err());
    tree::unpack(&archive(&[top, (Regular, "top/link", "new")])[..], &inside).unwrap();
    assert_eq!(listing(&inside)[1], ("link".into(), 0o100_755, b"new".to_vec()));
    assert_eq!(listing(&outside), before);
}

#[test]
fn an_endless_name_is_refused_without_being_held() {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(GNULongName);
    header.set_size(1 << 50);
    header.set_cksum();
    let endless = io::Read::chain(&header.as_bytes()[..], io::repeat(b'a'));
    let error = tree::unpack(endless, &tempfile::tempdir().unwrap().path().join("target")).unwrap_err();
    assert!(error.to_string().contains("too long"), "{error}");
}

#[test]
fn a_file_that_is_cut_short_leaves_the_old_one() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("file"), "old").unwrap();
    let before = listing(root.path());
    let whole = archive(&[(Regular, "file", &"x".repeat(2000))]);
    assert!(tree::unpack(&whole[..1024], &root.path().join("file")).is_err());
    assert_eq!(listing(root.path()), before);
}

#[test]
fn a_socket_is_left_out_and_a_file_of_unknown_size_is_read() {
    let root = tempfile::tempdir().unwrap();
    let (socket, mut skipped) = (root.path().join("socket"), Vec::new());
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    tree::pack(&[root.path()], io::sink(), |path| skipped.push(path.to_owned())).unwrap();
    assert_eq!(skipped, [socket.canonicalize().unwrap()]);
    assert!(tree::pack(&[&socket], io::sink(), |_| {}).is_err());

    let version = packed(Path::new("/proc/version"));
    assert!(tree::unpack(&version[..], &socket).is_err());
    tree::unpack(&version[..], &root.path().join("version")).unwrap();
    assert_eq!(fs::read(root.path().join("version")).unwrap(), fs::read("/proc/version").unwrap());
}

#[test]
fn only_a_source_that_ends_in_a_name_takes_it_along() {
    let names = ["a/b", "a/b//", "b", "a/.", "a/./", "..", "/", ""].map(tree::name);
    assert_eq!(names, [Some("b"), Some("b"), Some("b"), None, None, None, None, None]);
}
