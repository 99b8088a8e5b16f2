//! The host's disk fills during a turn.

use serde_json::json;

use crate::fixture::built;
use crate::sandbox::{Ran, eventually};
use crate::session::{Session, has};

/// It moves the data directory to a small file system of its own. Guests' memory files stay outside: a tmpfs, unlike
/// a disk, needs room to map a hole, and kills the process that gets none.
const OPERATOR: &str = r#"data=$REWARM_DATA_DIR; mv "$data" kept; mkdir "$data"
    mount -t tmpfs -o size=3g none "$data"; cp -a kept/. "$data"; mount --bind kept/cache "$data/cache"
    trap './rewarm shutdown --force' EXIT
    resize() { mount --options-mode ignore -o remount,size=$1 "$data"; }
    fill() {
        resize $(($(df --output=used "$data" | tail -1) + 32768))k
        cat /dev/zero >"$data/filler" 2>/dev/null || true
    }
    id=$(./rewarm session new app Go)
    until vm=$(./rewarm session show $id | grep -o 'vm[0-9a-f]\{12\}') && ./rewarm vm exec $vm -- test -e /root/3; do sleep 0.2; done
    fill
    until ./rewarm session events $id | grep -q 'disk is full'; do sleep 0.2; done
    ./rewarm --json vm snapshot $vm | grep -c no_space
    sleep 3
    rm "$data/filler"; resize 3g
    until ./rewarm session events $id | grep -q 'has room again'; do sleep 0.2; done
    ./rewarm vm exec $vm -- touch /run/stop
    ./rewarm session watch $id | grep -c 'has room again\|Turn 1: delivered'

    ./rewarm session prompt $id More >/dev/null
    until [ -e writing ]; do sleep 0.2; done
    fill
    df --output=avail "$data" | tail -1 | tr -d ' '
    ./rewarm session rm $id
    ./rewarm --json session list; ./rewarm --json vm list"#;

#[test]
fn a_turn_is_held_while_the_disk_is_full_and_its_session_can_be_removed_with_no_byte_free() {
    let sandbox = built();
    sandbox.configure("images.min_free = '0B'");
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox.write("script", OPERATOR);
    let model = Session::with(&sandbox, "anthropic/scripted");
    let mut operator = sandbox.command("unshare");
    operator.args(["--user", "--map-root-user", "--mount", "sh", "-e", "script"]);
    let mut operator =
        operator.envs(model.server.variables()).env("REWARM_MODEL", model.model).spawn().unwrap();
    let mut next = || {
        let mut request = None;
        eventually("the model is asked", || {
            assert!(
                operator.try_wait().unwrap().is_none(),
                "{}",
                std::io::read_to_string(operator.stderr.take().unwrap()).unwrap()
            );
            request = model.server.next_within(std::time::Duration::from_millis(100));
            request.is_some()
        });
        request.unwrap()
    };
    let write = "until [ -e /run/stop ]; do dd if=/dev/urandom of=/root/$((++n)) bs=64k count=1 conv=fsync status=none || exit; done";

    next().call(
        "shell",
        json!({ "command": format!("{write}; touch /root/after NEW; dmesg | grep -c 'I/O error'; true") }),
    );
    let result = next();
    assert_eq!(result.news(), "0\n[exit status 0]");
    result.say("Done.");

    next().call("shell", json!({ "command": "rm /run/stop" }));
    let result = next();
    has(result.news(), &["[exit status 0]"]);
    result.call("shell", json!({ "command": write }));
    sandbox.write("writing", "");
    assert_eq!(Ran(operator.wait_with_output().unwrap()).ok(), "1\n2\n0\n[]\n[]\n");
}
