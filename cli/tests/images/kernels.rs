//! Other kernels than the default, and Debian's updates to the kernel and the bases.

use crate::fixture::sandbox;
use crate::sandbox::Sandbox;

#[test]
fn the_next_build_uses_the_kernel_that_is_named_and_a_clean_one_goes_on_without_debian() {
    let sandbox = sandbox();
    let release = || sandbox.run("app", "uname -r").ok();
    sandbox.commit_on_busybox("[build]\nsetup = ['true']");
    sandbox.build();
    let default = release();

    sandbox.configure("kernel.debian = 'bookworm'");
    let said = sandbox.build();
    assert!(said.contains("the kernel changed") && !said.contains("Running setup"), "{said}");
    assert!(release().starts_with("6.1.0-") && !default.starts_with("6.1.0-"), "{default}");
    assert!(sandbox.build().contains("Nothing has changed"));

    sandbox.configure("kernel.file = '/bin/busybox'");
    sandbox.rewarm(&["image", "build", "./app"]).says(1, &["/bin/busybox: it is not Linux"]);

    sandbox.commit_on_busybox("");
    sandbox.configure("debian_mirror = 'file:///nowhere/debian'");
    sandbox
        .rewarm(&["image", "build", "./app", "--clean"])
        .says(0, &["going on with the cached kernel", "/nowhere"]);
    assert_eq!(release(), default);
}

/// Builds with a download directory of its own, and returns what the build says.
fn build_apart(sandbox: &Sandbox, options: &str) -> String {
    sandbox.sh(&format!(
        "REWARM_DOWNLOAD_DIR=$HOME/downloads ./rewarm image build ./app --verbose {options} 2>&1"
    ))
}

#[test]
#[ignore = "it installs a Debian base twice, so `make test-full` runs it"]
fn a_clean_build_installs_the_base_again_only_if_debian_has_newer_packages() {
    let sandbox = sandbox();
    sandbox.commit("rewarm.toml", "[base]\ndebian = 'bookworm'\n[build]\nsetup = ['true']");
    build_apart(&sandbox, "");
    let version = || sandbox.run("app", "dpkg-query --show --showformat '${Version}' sed").ok();
    let newest = version();

    // The cached base becomes one that was installed when sed was older.
    sandbox.sh("base=$(echo downloads/bases/*.ext4); status=/var/lib/dpkg/status
        /sbin/debugfs -R \"cat $status\" $base | sed '/^Package: sed$/,/^$/s/^Version: .*/Version: 1/' >status
        printf 'rm %s\\ncd /var/lib/dpkg\\nwrite status status\\n' $status | /sbin/debugfs -w -f - $base");
    sandbox.configure("images.debian_updates = false");
    build_apart(&sandbox, "--clean");
    assert_eq!(version(), "1");

    sandbox.configure("");
    let said = build_apart(&sandbox, "--clean");
    assert!(said.contains("Debian has newer versions of sed\n"), "{said}");
    assert_eq!(version(), newest);
    let said = build_apart(&sandbox, "--clean");
    assert!(said.contains("lists of Debian bookworm") && !said.contains("Adding packages"), "{said}");
    assert!(!said.contains("Unpacking the kernel") && !said.contains("going on with"), "{said}");
}
