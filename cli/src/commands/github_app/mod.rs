//! `rewarm github-app`: has a browser register a GitHub App, keeps its secrets, and prints its settings.

mod pages;

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use rewarm_api::{Code, Failure};
use rewarm_forge::{Forge, Kind, Manifest, RegisteredApp};
use serde::Serialize;

use self::pages::Pages;
use crate::arguments::GitHubAppOptions;
use crate::output::{Printer, printable};

/// GitHub gives the whole registration an hour.
const TIME_LIMIT: Duration = Duration::from_hours(1);

/// An entry under `[forges]`.
#[derive(Serialize)]
struct Entry {
    kind: Kind,
    url: String,
    app_id: u64,
    private_key_file: PathBuf,
    client_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_secret_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    members: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    webhook_secret_file: Option<PathBuf>,
}

/// Where the app's secrets go.
struct Files {
    private_key: PathBuf,
    client_secret: PathBuf,
    webhook_secret: PathBuf,
}

pub(super) async fn register(data_dir: &Path, printer: Printer, options: GitHubAppOptions) -> Result<u8> {
    let bad = |error| Failure::new(Code::BadRequest, error);
    let forge = Forge::new(Kind::GitHub, &options.github, None).map_err(bad)?;
    let daemon_url = options.url.as_ref().map(origin).transpose()?;
    let name = options.name.to_string();
    let files = Files::reserve(&options.out.unwrap_or_else(|| data_dir.join("secrets")), &name)?;
    let http = rewarm_sessions::http_client()?;

    let pages = Pages::listen(options.port).await?;
    let manifest = Manifest {
        organization: options.org.as_deref(),
        webhook_url: daemon_url.as_ref().map(|url| format!("{url}/hooks/forges/{name}")),
        callback_url: daemon_url.as_ref().map(|url| format!("{url}/auth/callback")),
        home_url: daemon_url.as_deref().unwrap_or(forge.url()),
        redirect_url: &pages.return_url(),
    };
    let action = forge.registration_url(&manifest, pages.state()).map_err(bad)?;
    eprintln!("Open this in a browser that is signed in to {}:\n  {}", forge.url(), pages.start_url());
    let code = tokio::time::timeout(TIME_LIMIT, pages.await_code(&action, &manifest.to_json())).await;
    let code = code.context("no app was registered within an hour")??;
    let app = forge.finish_registration(&code, &http).await;
    let app =
        app.context("GitHub did not hand over the app's keys; delete the app there, and start again")?;

    let has_web = daemon_url.is_some();
    let webhook_secret = app.webhook_secret.as_ref().filter(|_| has_web);
    let entry = Entry {
        kind: Kind::GitHub,
        url: forge.url().to_owned(),
        app_id: app.id,
        private_key_file: save(files.private_key, &app.pem)?,
        client_id: app.client_id.clone(),
        client_secret_file: has_web.then(|| save(files.client_secret, &app.client_secret)).transpose()?,
        members: has_web.then(|| members(&app, options.org.is_some())).into_iter().collect(),
        webhook_secret_file: webhook_secret.map(|secret| save(files.webhook_secret, secret)).transpose()?,
    };
    let settings = format!("\n[forges.{}]\n{}", toml_key(&name), toml::to_string(&entry)?);
    printer.print(&entry, |_| settings)?;
    let page = printable(&app.html_url);
    eprintln!(
        "Add those settings to config.toml, and install the app on your repositories:\n  {page}/installations/new"
    );
    Ok(0)
}

/// Who may sign in at first: the owning organization's members, or else the owner alone.
fn members(app: &RegisteredApp, is_of_organization: bool) -> String {
    if is_of_organization { format!("@{}", app.owner()) } else { app.owner().to_owned() }
}

/// A name may have a dot, which in a bare key would start another table.
fn toml_key(name: &str) -> String {
    if name.contains('.') { toml::Value::from(name).to_string() } else { name.to_owned() }
}

fn origin(url: &url::Url) -> Result<String> {
    let origin = url.origin().ascii_serialization();
    if !url.scheme().starts_with("http") || format!("{origin}/") != url.as_str() {
        bail!(Failure::new(
            Code::BadRequest,
            "--url is a scheme and a host, such as https://rewarm.example.com"
        ));
    }
    Ok(origin)
}

impl Files {
    /// GitHub shows the secrets only once, so this makes sure beforehand that they can be written.
    fn reserve(folder: &Path, name: &str) -> Result<Self> {
        let folder = std::path::absolute(folder).context("the folder for the secrets")?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.and_then(|()| tempfile::tempfile_in(&folder))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        if folder.to_str().is_none() {
            bail!("config.toml cannot name {}, which is not UTF-8; pass another --out", folder.display());
        }
        let free = |ending: &str| {
            let path = folder.join(format!("{name}-{ending}"));
            if path.symlink_metadata().is_ok() {
                let message = format!("{} exists; pass another --name or --out", path.display());
                return Err(Failure::new(Code::BadRequest, message));
            }
            Ok(path)
        };
        Ok(Self {
            private_key: free("key.pem")?,
            client_secret: free("client-secret")?,
            webhook_secret: free("webhook-secret")?,
        })
    }
}

fn save(path: PathBuf, secret: &str) -> Result<PathBuf> {
    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(secret.as_bytes())?;
        file.sync_all()
    };
    write().with_context(|| {
        format!("cannot write {}; delete the app on GitHub, and start again", path.display())
    })?;
    Ok(path)
}
