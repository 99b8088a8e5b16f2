//! Build secrets.

use crate::fixture::sandbox;
use crate::sandbox::Sandbox;

const CANARY: &str = "canary-7f3a9c1e5b";

/// Each step leaves the secret wherever a careless tool would: in its output, a deleted file, and memory.
const USE: &str = "echo using $TOKEN; echo $TOKEN >/gone; sync; rm /gone; echo $TOKEN >/dev/shm/left; echo $TOKEN | md5sum >>/used";

fn configure(sandbox: &Sandbox, secret: &str) {
    sandbox.write("token", &format!("{secret}\r\n"));
    let [app, token] = ["app", "token"].map(|name| sandbox.path(name).display().to_string());
    sandbox.configure(&format!(
        "images.debian_updates = false\n[repositories.'{app}']\nbuild_secrets.TOKEN = '{token}'"
    ));
}

#[test]
fn a_secret_serves_the_steps_is_in_no_disk_memory_or_log_and_retires_the_image_when_it_is_rotated() {
    let sandbox = sandbox();
    configure(&sandbox, CANARY);
    sandbox.commit_on_busybox(&format!(
        "[build]\nsetup = ['{USE}']\nupdate = ['{USE}']\nwarm = ['echo ${{TOKEN-none}} >/warm']"
    ));
    let digest = |secret: &str| sandbox.sh(&format!("echo {secret} | md5sum"));
    for uses in [2, 3] {
        sandbox.commit("code", &uses.to_string());
        let (_, said) = sandbox.rewarm(&["image", "build", "./app", "--verbose"]).exits(0);
        assert!(said.contains("using ${TOKEN}") && !said.contains(CANARY), "{said}");
        assert_eq!(
            sandbox.run("app", "cat /warm /used").ok(),
            format!("none\n{}", digest(CANARY).repeat(uses))
        );
        // The flat file in the cache is the memory. The first search shows that it and the disk are there to be searched.
        let search = |text| {
            format!(
                "cd \"$REWARM_DATA_DIR\"; grep -rlaF {text} ~/disk.raw cache logs names upkeep | cut -c1-5 | uniq"
            )
        };
        sandbox.sh("./rewarm disk export app disk.raw");
        assert_eq!(sandbox.sh(&search("BusyBox")), "/tmp/\ncache\n");
        assert_eq!(sandbox.sh(&search(CANARY)), "");
    }
    assert_eq!(sandbox.image()["incremental"], true);

    configure(&sandbox, "the-next-secret");
    sandbox.rewarm(&["image", "refresh"]).says(0, &["a build secret changed"]);
    assert_eq!(
        (sandbox.generations(), sandbox.run("app", "cat /used").ok()),
        (vec![3], digest("the-next-secret").repeat(2))
    );
}

#[test]
fn an_image_that_holds_a_secret_is_not_published() {
    let sandbox = sandbox();
    sandbox.commit_on_busybox("[build]\nupdate = ['echo token=$TOKEN >/root/.npmrc']");
    configure(&sandbox, "short");
    sandbox.rewarm(&["image", "build", "./app"]).says(1, &["TOKEN", "8 bytes"]);
    configure(&sandbox, CANARY);
    sandbox.rewarm(&["image", "build", "./app"]).says(1, &["the build secret TOKEN is in the image's disk"]);
    assert_eq!(sandbox.json(&["image", "list"]), serde_json::json!([]));
}
