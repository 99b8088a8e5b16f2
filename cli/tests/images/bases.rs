//! OCI images and imported disks as bases.

use std::os::unix::fs::FileExt;

use tar::EntryType;

use crate::fixture::sandbox;
use crate::sandbox::Ran;
use crate::sandbox::oci::{Layer, Registry, busybox};

/// `cap_net_raw+ep`
const CAPABILITY: [u8; 20] = [1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

const LIST_TREE: &str = "busybox find t ! -type d -exec busybox stat -c '%N %F %a %h %Y' {} + | busybox sort
    busybox find t -type d -exec busybox stat -c '%n %a' {} + | busybox sort
    busybox find t -type f -exec busybox md5sum {} + | busybox sort";

#[test]
fn layers_give_the_tree_that_umoci_gives_and_keep_owners_capabilities_environment_and_user() {
    let sandbox = sandbox();
    let mut lower = Layer::busybox(&sandbox).folder("t").file("t/gone", "1").file("t/tree/deep/gone", "1");
    for folder in ["t/opaque-first", "t/opaque-last"] {
        lower =
            lower.folder(folder).file(&format!("{folder}/old"), "1").file(&format!("{folder}/sub/old"), "1");
    }
    let lower =
        (lower.file("t/linked", "old").hard_link("t/twin", "t/linked").hard_link("t/triplet", "t/linked"))
            .file("t/becomes-folder", "1")
            .file("t/becomes-file/inner", "1")
            .folder("t/real")
            .link("t/through", "/t/real")
            .link("t/dangling", "../t/not/yet")
            .link("t/up", "../../../t/real")
            .link("kernel", "/proc/sys/kernel")
            .entry(EntryType::Regular, "t/setuid", 0o4755, 1234, b"1")
            .entry(EntryType::Fifo, "t/pipe", 0o600, 0, b"")
            .file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n")
            .file("etc/group", "root:x:0:\nstaff:x:50:\n")
            .attribute("security.capability", &CAPABILITY)
            .entry(EntryType::Regular, "capable/cat", 0o755, 0, &busybox());
    let upper = (Layer::new().file("t/.wh.gone", "").file("t/.wh.tree", "").file("t/.wh.never-there", ""))
        .file("t/opaque-first/.wh..wh..opq", "")
        .file("t/opaque-first/new", "2")
        .file("t/opaque-last/new", "2")
        .file("t/opaque-last/sub/new", "2")
        .file("t/opaque-last/.wh..wh..opq", "")
        .file("t/linked", "new")
        .folder("t/becomes-folder")
        .file("t/becomes-file", "2")
        .file("t/through/a", "2")
        .file("t/dangling/b", "2")
        .file("t/up/c", "2")
        .file("../../t/climbed", "2")
        .file("kernel/panic_on_oops", "not a number");
    let image = sandbox.make_image(
        "full",
        [lower, upper],
        "--config.user app:staff --config.env A=1 --config.env PATH=/bin",
    );
    sandbox.commit_recipe(
        &format!("oci = '{image}'"),
        "[env]\nPATH = '/opt:${base:PATH}'\nB = '${base:NONE:2}$A'",
    );

    let script = "id -un; id -g; echo $A $B $PATH; touch mine; /capable/cat /proc/self/status | grep CapEff";
    assert_eq!(sandbox.run("./app", script).ok(), "app\n50\n1 2$A /opt:/bin\nCapEff:\t0000000000002000\n");
    let as_root =
        |script| sandbox.rewarm(&["run", "app", "--user=root", "--workdir=/", "--", "sh", "-c", script]).ok();
    assert_eq!(as_root("stat -c '%u %g %a' t/setuid; cat t/twin t/climbed"), "1234 1234 4755\nold2");
    let reference = sandbox
        .sh(&format!("umoci unpack --rootless --image layout:full bundle; cd bundle/rootfs; {LIST_TREE}"));
    assert_eq!(as_root(LIST_TREE), reference);
}

#[test]
fn a_registry_is_read_with_dockers_credentials_and_a_moved_tag_rebuilds() {
    let sandbox = sandbox();
    let registry = Registry::start(&sandbox);
    let reference = registry.push("busybox", "--format v2s2");
    sandbox.commit_recipe(&format!("oci = '{reference}'"), "user = 'dev'");
    registry.log_in("wrong");
    sandbox.rewarm(&["image", "build", "./app"]).says(1, &[&reference, "Not authorized", "docker login"]);
    registry.log_in("open-sesame");
    assert_eq!(sandbox.run("./app", "whoami; touch mine").ok(), "dev\n");
    assert!(sandbox.build().contains("Nothing has changed"));

    sandbox.make_image("newer", [Layer::busybox(&sandbox), Layer::new().file("version", "2")], "");
    registry.push("newer", "--dest-compress-format zstd");
    sandbox.rewarm(&["image", "refresh"]).says(0, &["app: Building from the base: the base changed"]);
    drop(registry);
    sandbox.rewarm(&["image", "refresh"]).says(1, &["app failed", &reference, "onnection refused"]);
    assert_eq!(sandbox.run("./app", "cat /version").ok(), "2");
}

#[test]
fn a_credential_helper_that_fails_is_an_error_and_one_with_no_login_is_not() {
    let sandbox = sandbox();
    let registry = Registry::start(&sandbox);
    // No such image exists, so each build ends with the registry's answer, if it gets that far.
    let reference = registry.push("busybox", "") + "-absent";
    sandbox.commit_recipe(&format!("oci = '{reference}'"), "");
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin", sandbox.path("helpers").display());
    let build =
        || Ran(sandbox.rewarm_command(&["image", "build", "./app"]).env("PATH", &path).output().unwrap());
    sandbox.rewarm(&["shutdown"]);
    sandbox.write(".docker/config.json", r#"{"credsStore": "vault"}"#);
    build().says(1, &["docker-credential-vault", "PATH"]);

    let failed = "docker-credential-vault gave no login";
    for (script, expected) in [
        ("echo the vault is locked; exit 1", [failed, "the vault is locked"]),
        ("echo no session bus >&2; exit 1", [failed, "no session bus"]),
        ("kill -9 $$", [failed, "without a word"]),
        ("echo hello", [failed, "not JSON"]),
        ("echo credentials not found in native keychain; exit 1", [&reference, "Not authorized"]),
        (r#"echo '{"Username": "", "Secret": ""}'"#, [&reference, "Not authorized"]),
        (r#"echo '{"Username": "me", "Secret": "open-sesame"}'"#, [&reference, "manifest unknown"]),
    ] {
        sandbox.write("helpers/docker-credential-vault", &format!("#!/bin/sh\ncat >/dev/null\n{script}\n"));
        sandbox.sh("chmod +x helpers/*");
        build().says(1, &expected);
    }
    sandbox.write(".docker/config.json", r#"{"credsStore": ""}"#);
    build().says(1, &["Not authorized"]);
}

#[test]
fn an_image_that_cannot_be_used_is_refused_with_the_reason() {
    let sandbox = sandbox();
    let refuses = |image: &str, parts: &[&str]| {
        sandbox.commit_recipe(&format!("oci = '{image}'"), "");
        sandbox.rewarm(&["image", "build", "./app"]).says(1, parts);
    };
    let small = |content| [Layer::new().file("a", content)];
    refuses(
        &sandbox.make_image("arm", small("arm"), "--architecture arm64"),
        &["for linux/arm64", "linux/amd64"],
    );
    refuses("oci:../layout:absent", &["tags: busybox, arm"]);
    refuses("oci:../nowhere:a", &["nowhere/index.json"]);
    refuses("Not A Reference", &["cannot use Not A Reference"]);
    refuses(&sandbox.make_image("bare", small("bare"), ""), &["it needs `sh`"]);

    sandbox.sh("truncate -s 300M zeros; tar cf bomb.tar zeros; umoci raw add-layer --image layout:bare --tag bomb bomb.tar");
    refuses("oci:../layout:bomb", &["expands to more than `[machine] disk`"]);
    let digest =
        sandbox.sh("cd layout/blobs/sha256; layer=$(find . -size +900k); printf x >>$layer; basename $layer");
    refuses("oci:../layout:busybox", &[digest.trim(), "does not match its content"]);
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn an_imported_disk_boots_whole_or_from_its_partition() {
    let sandbox = sandbox();
    sandbox.sh("umoci unpack --rootless --image layout:busybox bundle; echo imported >bundle/rootfs/origin
        /sbin/mke2fs -q -t ext4 -d bundle/rootfs whole.raw 32M; dd if=whole.raw of=parted.raw bs=1M seek=1 status=none");
    let entry = [0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 0, 1, 0];
    let parted = std::fs::File::options().write(true).open(sandbox.path("parted.raw")).unwrap();
    parted.write_all_at(&entry, 446).and_then(|()| parted.write_all_at(&[0x55, 0xaa], 510)).unwrap();
    sandbox.commit_recipe("disk = 'root'", "");
    sandbox.rewarm(&["image", "build", "./app"]).says(1, &["`root`", "disk list"]);
    for (file, is_grown) in [("whole.raw", "1"), ("parted.raw", "0")] {
        sandbox.rewarm(&["disk", "import", file, "root", "--force"]).ok();
        sandbox.build();
        let script = "cat /origin; df -m / | awk 'NR == 2 { print ($2 > 200) }'";
        assert_eq!(sandbox.run("app", script).ok(), format!("imported\n{is_grown}\n"));
    }
    sandbox.sh("head -c 1M /dev/urandom | ./rewarm disk import - root --force");
    sandbox.rewarm(&["image", "build", "./app"]).says(1, &["no ext4 file system"]);
}
