//! OCI images that umoci makes, and a real registry for them.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use tar::EntryType;

use super::{Sandbox, eventually};

/// One layer, as a tar stream with exactly the entries that it is given.
pub(crate) struct Layer(tar::Builder<Vec<u8>>);

impl Layer {
    pub(crate) fn new() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }

    /// BusyBox and nothing else, not even `/etc`.
    pub(crate) fn busybox(sandbox: &Sandbox) -> Self {
        let mut layer = Self::new().entry(EntryType::Regular, "bin/busybox", 0o755, 0, &busybox());
        for applet in sandbox.sh("busybox --list").lines().filter(|applet| *applet != "busybox") {
            layer = layer.link(&format!("bin/{applet}"), "busybox");
        }
        layer
    }

    /// For a link, `content` is its target. The name is written as it is, whatever it holds.
    pub(crate) fn entry(
        mut self,
        kind: EntryType,
        name: &str,
        mode: u32,
        owner: u64,
        content: &[u8],
    ) -> Self {
        let mut header = tar::Header::new_ustar();
        let is_link = kind.is_symlink() || kind.is_hard_link();
        let (target, data) = if is_link { (content, &[][..]) } else { (&[][..], content) };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner);
        header.set_gid(owner);
        header.set_mtime(1_000_000_000);
        header.set_size(data.len() as u64);
        header.set_cksum();
        self.0.append(&header, data).unwrap();
        self
    }

    pub(crate) fn file(self, name: &str, content: &str) -> Self {
        self.entry(EntryType::Regular, name, 0o644, 0, content.as_bytes())
    }

    pub(crate) fn folder(self, name: &str) -> Self {
        self.entry(EntryType::Directory, name, 0o750, 0, &[])
    }

    pub(crate) fn link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, name, 0o777, 0, target.as_bytes())
    }

    pub(crate) fn hard_link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Link, name, 0o644, 0, target.as_bytes())
    }

    /// It belongs to the next entry.
    pub(crate) fn attribute(mut self, name: &str, value: &[u8]) -> Self {
        self.0.append_pax_extensions([(&*format!("SCHILY.xattr.{name}"), value)]).unwrap();
        self
    }
}

pub(crate) fn busybox() -> Vec<u8> {
    std::fs::read("/bin/busybox").expect("the package busybox-static is installed")
}

impl Sandbox {
    /// Adds an image to the layout `./layout`, and returns a recipe's name for it. `config` is options of `umoci config`.
    pub(crate) fn make_image(
        &self,
        tag: &str,
        layers: impl IntoIterator<Item = Layer>,
        config: &str,
    ) -> String {
        self.sh(&format!("[ -d layout ] || umoci init --layout layout; umoci new --image layout:{tag}"));
        for layer in layers {
            std::fs::write(self.path("layer.tar"), layer.0.into_inner().unwrap()).unwrap();
            self.sh(&format!("umoci raw add-layer --image layout:{tag} layer.tar"));
        }
        self.sh(&format!("umoci config --image layout:{tag} {config}"));
        format!("oci:{}:{tag}", self.path("layout").display())
    }
}

/// Debian's `docker-registry` on loopback. It lets in `me` with the password `open-sesame`.
pub(crate) struct Registry<'a> {
    sandbox: &'a Sandbox,
    pub(crate) address: String,
    server: Child,
}

impl<'a> Registry<'a> {
    pub(crate) fn start(sandbox: &'a Sandbox) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        sandbox.sh(r#"perl -e 'print "me:", crypt("open-sesame", q($2y$04$abcdefghijklmnopqrstuu)), "\n"' >htpasswd"#);
        let settings = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}}}}}\nhttp: {{addr: '{address}'}}\n\
             auth: {{htpasswd: {{realm: test, path: htpasswd}}}}\n",
            sandbox.path("registry").display()
        );
        sandbox.write("registry.yml", &settings);
        let mut server = sandbox.command("docker-registry");
        let server = server
            .args(["serve", "registry.yml"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the registry listens", || TcpStream::connect(address).is_ok());
        Self { sandbox, address: address.to_string(), server }
    }

    /// Sends an image of the layout as `base:latest`, in skopeo's `format`, and returns that reference.
    pub(crate) fn push(&self, tag: &str, format: &str) -> String {
        let reference = format!("{}/team/base:latest", self.address);
        let options = "--quiet --dest-tls-verify=false --dest-creds me:open-sesame --authfile logins.json";
        self.sandbox.sh(&format!(
            "echo {{}} >logins.json; skopeo --insecure-policy copy {options} {format} oci:layout:{tag} docker://{reference}"
        ));
        reference
    }

    /// Writes what `docker login` would.
    pub(crate) fn log_in(&self, password: &str) {
        let auth = self.sandbox.sh(&format!("printf me:{password} | base64"));
        let logins = serde_json::json!({ "auths": { &self.address: { "auth": auth.trim() } } });
        self.sandbox.write(".docker/config.json", &logins.to_string());
    }
}

impl Drop for Registry<'_> {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}
