//! A fleet of two, with a folder as its bucket. The suite `fleet` has the rest.

use std::time::Duration;

use crate::fixture::built;
use crate::relay::Relay;
use crate::sandbox::postgres::Postgres;
use crate::sandbox::{Sandbox, eventually};
use crate::session::{Session, has};

const QUIET_SECONDS: usize = 12;

#[test]
fn two_hosts_share_their_work_ask_the_database_little_and_restore_without_it() {
    let postgres = Postgres::new();
    let (first, second) = (built(), Sandbox::new(env!("CARGO_BIN_EXE_rewarm").as_ref()));
    let database = postgres.database();
    let relays = [Relay::to(postgres.port), Relay::to(postgres.port)];
    let through =
        |relay: &Relay| database.replace(&format!(":{}/", postgres.port), &format!(":{}/", relay.port));
    let bucket = format!("file://{}", first.sh("mkdir -p shared; realpath shared").trim());
    if first.postgres_url().is_some() {
        // The whole suite runs on members, and this test needs a database that it can stop.
        first.sh(
            r#"./rewarm store push app "file://$PWD/shared"; ./rewarm shutdown; rm -r "$REWARM_DATA_DIR""#,
        );
        first.sh(r#"./rewarm store pull app "file://$PWD/shared""#);
    }
    first.name_fleet(&through(&relays[0]), &bucket);
    first.rewarm(&["host", "join"]).ok();
    second.name_fleet(&through(&relays[1]), &bucket);

    let session = Session::new(&first, &["app", "Go"]);
    session.shell("echo memory >/run/kept");
    session.finish("Done.", "answered");
    let vm = session.vm();
    let hosts_with_image = || {
        let hosts = second.json(&["host", "list"]);
        hosts.as_array().unwrap().iter().filter(|host| host["images"][0] == "app").count()
    };
    eventually("both have the image", || hosts_with_image() == 2);
    assert_eq!(second.exec(&vm, "cat /run/kept").ok(), "memory\n");
    has(second.rewarm(&["session", "watch", &session.id]).ok(), &["Done."]);
    assert_eq!(second.json(&["vm", "list"])[0]["holder"]["session"], *session.id);
    first.rewarm(&["token", "create", "leaver"]).ok();
    has(second.rewarm(&["user", "list"]).ok() + &second.rewarm(&["token", "list"]).ok(), &["leaver"]);
    second.rewarm(&["user", "sign-out", "leaver"]).ok();
    second.rewarm(&["user", "sign-out", "leaver"]).says(1, &["no token"]);
    assert_eq!(first.json(&["audit", "--search", "LEAVER", "--failed"]).as_array().unwrap().len(), 1);

    // The first host also does the fleet's chores, which look once more after a turn's last event.
    std::thread::sleep(Duration::from_secs(2));
    let round_trips = || relays.each_ref().map(|relay| relay.take().requests.len());
    round_trips();
    std::thread::sleep(Duration::from_secs(QUIET_SECONDS as u64));
    let idle = round_trips();
    assert!(idle.iter().all(|count| (1..=QUIET_SECONDS).contains(count)), "{idle:?}");

    first.rewarm(&["host", "drain"]).ok();
    assert_eq!(first.exec(&vm, "cat /run/kept").ok(), "memory\n");
    assert_eq!((first.vm_processes().len(), second.vm_processes().is_empty()), (0, false));

    postgres.control("stop");
    second.run("app", "true").ok();
    second.exec(&vm, "true").ok();
    postgres.control("start");
}
