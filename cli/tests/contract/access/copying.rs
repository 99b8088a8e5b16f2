//! `vm cp`. The guest crate's tests cover hostile archives.

use crate::fixture::built;

const LIST: &str = "find . -printf '%p %M %l\n' | sort; md5sum deep/big";

#[test]
fn files_and_folders_go_both_ways_as_cp_would_put_them() {
    let sandbox = built();
    let id = &sandbox.start();
    let there = |path: &str| format!("{id}:{path}");
    let cp = |from: &str, to: &str| sandbox.rewarm(&["vm", "cp", from, to]);
    sandbox.sh("mkdir -p tree/deep tree/empty into; head -c 1000000 /dev/urandom >tree/deep/big
        echo old >'tree/a: b'; chmod 751 tree/deep/big; chmod 700 tree/empty; ln -s /etc/absent tree/link");
    let original = sandbox.sh(&format!("cd tree; {LIST}"));

    cp("tree", &there("")).ok();
    assert_eq!(sandbox.exec(id, &format!("cd tree; {LIST}")).ok(), original);
    for (from, to, landed) in
        [("tree", "new", "new"), ("tree/", "into", "into/tree"), ("tree/.", "new", "new")]
    {
        cp(&there(from), to).ok();
        assert_eq!(sandbox.sh(&format!("cd {landed}; {LIST}")), original, "{from} to {to}");
    }
    cp(&there("/proc/sys/kernel/hostname"), "tree/a: b").ok();
    sandbox.rewarm(&["vm", "cp", "--user", "nobody", "tree/a: b", &there("/tmp/renamed")]).ok();
    assert_eq!(sandbox.exec(id, "stat -c %U /tmp/renamed; cat /tmp/renamed").ok(), format!("nobody\n{id}\n"));

    sandbox.rewarm(&["vm", "cp", "-u", "nobody", "tree", &there("/etc")]).says(1, &["/etc/tree", "denied"]);
    cp(&there("absent"), ".").says(1, &["cannot copy absent", "No such file"]);
    cp("absent", &there("/tmp")).says(1, &["absent: No such file"]);
    cp(&there("code.txt"), "absent/").says(1, &["no such folder"]);
    cp(&there("tree"), "tree/a: b").says(1, &["a folder cannot replace a file"]);
    cp("tree", "vm1:x").says(1, &["neither path is in a VM"]);

    // The guest puts a link to the user's home where its next copy has a folder.
    let plant = format!(
        "mkdir -p one/x two/x/trap; ln -s {} one/x/trap; : >two/x/trap/evil",
        sandbox.path("").display()
    );
    sandbox.exec(id, &plant).ok();
    cp(&there("one/x"), "into").ok();
    cp(&there("two/x"), "into").says(1, &["into/x/trap", "cannot replace"]);
    assert!(!sandbox.path("evil").exists());
}
