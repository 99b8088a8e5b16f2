//! `config.toml`. An edit applies from the next request on.
#![expect(missing_docs, reason = "docs/configuration.md describes each key")]

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use rewarm_api::{Code, Context};
use rewarm_debian::KernelSource;
use rewarm_images::{ImageRules, RepositorySettings};
use rewarm_model::Traits;
use rewarm_network::{Credential, HostPattern, Proxy};
use rewarm_records::Schedule;
use rewarm_sessions::{AgentOptions, ForgeOptions, Hook, McpServer, SessionOptions};
use rewarm_types::model::ModelName;
use rewarm_types::{Name, Source};
use serde::Deserialize;

use super::{automation, slack};
use crate::access::{Members, Quota};
use crate::settings::own::OwnSettings;
use crate::{Error, MachineSettings, Result, fleet};

const DEFAULT_INTERVAL: Duration = Duration::from_mins(30);

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) debian_mirror: Option<String>,
    pub(crate) conda_mirror: Option<String>,
    /// Moved to `guest_kernel`, once loaded.
    kernel: KernelEntry,
    #[serde(skip)]
    pub(crate) guest_kernel: KernelSource,
    pub(crate) cpu_baseline: Option<rewarm_vmm::Baseline>,
    /// Only the daemon's own settings decide this.
    pub(crate) allow_no_landlock: bool,
    /// This and `remote` make a host a member. They are read when the daemon starts.
    pub(crate) database_url: Option<String>,
    pub(crate) remote: Option<String>,
    pub(crate) fleet: fleet::Rules,
    pub(crate) network: Network,
    /// By [`Source::identity`], once loaded.
    pub(crate) repositories: BTreeMap<String, RepositorySettings>,
    /// `[images]`
    pub images: ImageRules,
    /// Moved to `schedules`, once loaded.
    schedule: Vec<ScheduleEntry>,
    /// Each with its image's name, if it gives one.
    #[serde(skip)]
    pub(crate) schedules: Vec<(Option<Name>, Schedule)>,
    pub(crate) cache: Cache,
    pub(crate) store: StoreRules,
    pub(crate) limits: rewarm_vmm::Limits,
    pub(crate) leases: rewarm_leases::Rules,
    /// How many VMs of each image to keep warm.
    pub(crate) pool: BTreeMap<Name, usize>,
    pub sessions: SessionOptions,
    models: BTreeMap<ModelName, Traits>,
    pub forges: BTreeMap<String, ForgeOptions>,
    pub(crate) mcp: BTreeMap<String, McpServer>,
    pub(crate) agents: BTreeMap<String, AgentOptions>,
    hooks: Vec<Hook>,
    pub slack: Option<slack::Rules>,
    pub automations: BTreeMap<Name, automation::Rule>,
    pub(crate) api: ApiRules,
    pub(crate) members: Members,
    /// By user, or `*`.
    pub(crate) quotas: BTreeMap<String, Quota>,
}

/// `[api]`
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ApiRules {
    pub(crate) requests_per_second: NonZero<u32>,
    #[serde(with = "humantime_serde")]
    pub(crate) client_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) drain_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) keep_audit: Duration,
    pub(crate) url: Option<url::Url>,
    pub(crate) preview_url: Option<url::Url>,
}

impl Default for ApiRules {
    fn default() -> Self {
        Self {
            requests_per_second: const { NonZero::new(200).unwrap() },
            client_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(30),
            keep_audit: Duration::from_hours(90 * 24),
            url: None,
            preview_url: None,
        }
    }
}

/// `[store]`
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoreRules {
    #[serde(with = "humantime_serde")]
    pub(crate) collect_every: Duration,
    /// How long the daemon must have seen something past its time before deleting it.
    #[serde(with = "humantime_serde")]
    pub(crate) expiry_grace: Duration,
}

impl Default for StoreRules {
    fn default() -> Self {
        Self { collect_every: Duration::from_mins(30), expiry_grace: Duration::from_hours(1) }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Cache {
    pub(crate) max_size: ByteSize,
}

impl Default for Cache {
    fn default() -> Self {
        Self { max_size: ByteSize::gib(32) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Network {
    pub(crate) allow: Option<Vec<HostPattern>>,
    pub(crate) allow_private: Vec<HostPattern>,
    pub(crate) listed_private_only: bool,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) credentials: Vec<Credential>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct ScheduleEntry {
    repository: String,
    name: Option<Name>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    recipe: Option<PathBuf>,
    #[serde(default, with = "humantime_serde")]
    every: Option<Duration>,
}

/// `[kernel]`
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct KernelEntry {
    debian: Option<String>,
    package: Option<String>,
    file: Option<PathBuf>,
    modules: Option<PathBuf>,
}

impl KernelEntry {
    /// Reads paths as relative to `folder`.
    fn into_source(self, folder: &Path) -> Result<KernelSource, Box<dyn std::error::Error>> {
        let source = match self {
            Self { debian: Some(_), file: Some(_), .. } => {
                return Err("keep one of `debian` and `file`".into());
            }
            Self { package: Some(_), debian: None, .. } => {
                return Err("`package` needs `debian`, the suite that has it".into());
            }
            Self { modules: Some(_), file: None, .. } => return Err("`modules` goes with `file` only".into()),
            Self { debian: Some(suite), package, .. } => {
                KernelSource::debian(&suite, package.as_deref().unwrap_or(KernelSource::CLOUD_PACKAGE))
            }
            Self { file: Some(file), modules, .. } => {
                KernelSource::File { path: folder.join(file), modules: modules.map(|path| folder.join(path)) }
            }
            Self { .. } => KernelSource::Default,
        };
        source.validate()?;
        Ok(source)
    }
}

impl Config {
    /// A file that was named must exist. The data directory's own need not.
    pub(crate) fn load(data_dir: &Path, named: Option<&Path>) -> Result<Self> {
        let path = named.map_or_else(|| data_dir.join("config.toml"), Path::to_owned);
        match std::fs::read_to_string(&path) {
            Ok(text) => Self::parse(&text, &path),
            Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => Ok(Self::default()),
            Err(error) => Err(mistake_in(&path, error)),
        }
    }

    /// Reads `text` as the file at `path`.
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self> {
        let config: Self =
            toml::from_str(text).map_err(|error| mistake_in(path, error.to_string().trim_end()))?;
        let file = std::path::absolute(path).map_err(|error| mistake_in(path, error))?;
        config.settled(file.parent().unwrap_or(&file)).map_err(|error| mistake_in(path, error))
    }

    /// Checks what the types do not, and reads paths as relative to `folder`. No secret is read, so that one
    /// repository's missing file stops nobody else.
    fn settled(mut self, folder: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let anchor = |path: &mut PathBuf| *path = folder.join(&*path);
        if self.database_url.is_some() != self.remote.is_some() {
            return Err("`database_url` and `remote` go together: a fleet needs both".into());
        } else if !(Duration::from_secs(3)..=Duration::from_hours(1)).contains(&self.fleet.host_timeout) {
            return Err("`host_timeout` is from 3 seconds to 1 hour".into());
        }
        self.database_url.as_deref().map(rewarm_records::parse_url).transpose()?;
        let kernel = std::mem::take(&mut self.kernel);
        self.guest_kernel = kernel.into_source(folder).map_err(|error| format!("under [kernel]: {error}"))?;
        for credential in self.credentials() {
            credential.validate()?;
            credential.ca_file.iter_mut().chain([&mut credential.secret_file]).for_each(anchor);
        }
        if let Some(proxy) = &mut self.network.proxy {
            proxy.validate()?;
            proxy.password_file.iter_mut().for_each(anchor);
        }
        for (name, forge) in &mut self.forges {
            forge.validate().map_err(|mistake| format!("[forges.{name}] {mistake}"))?;
            forge.private_key_file.iter_mut().for_each(anchor);
        }
        for (name, rule) in &mut self.automations {
            rule.settle(folder).map_err(|error| format!("under [automations.{name}]: {error}"))?;
        }
        self.slack.iter().try_for_each(slack::Rules::check)?;
        self.secrets_of_clients().for_each(anchor);
        if self.api.url.as_ref().is_some_and(|url| {
            !url.scheme().starts_with("http")
                || format!("{}/", url.origin().ascii_serialization()) != url.as_str()
        }) {
            return Err("`url` is a scheme and a host, such as https://rewarm.example.com".into());
        }
        for (name, traits) in &mut self.models {
            traits.check(name).map_err(|problem| format!("under [models.\"{name}\"]: {problem}"))?;
            traits.token_file.iter_mut().chain(traits.secret_headers.values_mut()).for_each(anchor);
        }
        for (name, server) in &mut self.mcp {
            if server.command.is_empty() == server.url.is_none() {
                return Err(format!("[mcp.{name}] needs either `command` or `url`").into());
            }
            server.secret_files.values_mut().chain(&mut server.token_file).for_each(anchor);
        }
        if let Some((name, _)) = self.agents.iter().find(|(_, agent)| agent.command.is_empty()) {
            return Err(format!("[agents.{name}] needs a `command`").into());
        }
        let of_servers = self.mcp.values_mut().flat_map(|server| &mut server.repositories);
        let of_agents = self.agents.values_mut().flat_map(|agent| &mut agent.repositories);
        for pattern in of_servers.chain(of_agents).chain([&mut self.members.repositories]).flatten() {
            if pattern != "*" {
                *pattern = source(pattern, folder)
                    .map_err(|error| format!("in `repositories`: {error}"))?
                    .identity();
            }
        }
        for hook in &mut self.hooks {
            hook.command.first().ok_or("[[hooks]] needs a `command`")?;
            hook.folder = folder.to_owned();
        }
        if self.api.preview_url.as_ref().is_some_and(|url| url.domain().is_none() || url.path() != "/") {
            return Err("`preview_url` is a scheme and a domain, such as https://preview.example.com".into());
        }
        for ScheduleEntry { repository, name, reference, recipe, every } in std::mem::take(&mut self.schedule)
        {
            let under = |error: &dyn std::fmt::Display| format!("under [[schedule]]: {error}");
            let source = source(&repository, folder).map_err(|error| under(&error))?;
            let every = every.unwrap_or(DEFAULT_INTERVAL);
            rewarm_images::check_interval(every).map_err(|error| under(&error))?;
            let recipe = recipe.map(|file| folder.join(file));
            self.schedules.push((name, Schedule { source, reference, recipe, every }));
        }
        for (written, mut repository) in std::mem::take(&mut self.repositories) {
            let source =
                source(&written, folder).map_err(|error| format!("under [repositories]: {error}"))?;
            for (name, file) in &mut repository.build_secrets {
                if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                    return Err(format!(
                        "under [repositories]: the build secret {name:?} needs a variable's name"
                    )
                    .into());
                }
                anchor(file);
            }
            if self.repositories.insert(source.identity(), repository).is_some() {
                return Err(format!("under [repositories]: {source} is there twice").into());
            }
        }
        Ok(self)
    }

    pub fn for_sessions(&self) -> rewarm_sessions::Options {
        let sessions = self.sessions.clone();
        let models = self.models.clone();
        let agents = self.agents.clone();
        let hooks = self.hooks.clone();
        rewarm_sessions::Options {
            sessions,
            models,
            forges: self.forges.clone(),
            mcp: self.mcp.clone(),
            agents,
            hooks,
            git_tokens: BTreeMap::new(),
        }
    }

    /// The `allow` list of a repository's own network settings, if it has one.
    pub fn hosts_allowed_for(&self, source: &Source) -> Option<Vec<rewarm_api::HostPattern>> {
        self.repositories.get(&source.identity())?.network.allow.clone()
    }

    fn secrets_of_clients(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let of_forges = self.forges.values_mut().flat_map(|forge| {
            [&mut forge.token_file, &mut forge.client_secret_file, &mut forge.webhook_secret_file]
                .into_iter()
                .flatten()
        });
        let of_slack = self.slack.iter_mut().flat_map(slack::Rules::secret_files_mut);
        of_forges
            .chain(of_slack)
            .chain(self.automations.values_mut().filter_map(|rule| rule.trigger.secret_file_mut()))
    }

    fn credentials(&mut self) -> impl Iterator<Item = &mut Credential> {
        let of_repositories = self.repositories.values_mut().flat_map(|entry| &mut entry.network.credentials);
        let of_agents = self.agents.values_mut().flat_map(|agent| &mut agent.credentials);
        self.network.credentials.iter_mut().chain(of_repositories).chain(of_agents)
    }
}

pub(crate) fn mistake_in(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::BadConfig, format!("{}: {cause}", path.display()))
}

fn source(written: &str, folder: &Path) -> Result<Source, String> {
    match Source::parse(written, folder) {
        Ok(Some(source)) => Ok(source),
        // An image outlives its checkout.
        Err(_) if written.starts_with('/') => Ok(Source::Path(Path::new(written).components().collect())),
        Err(error) => Err(error.to_string()),
        Ok(None) => Err(format!(
            "{written:?} is not a repository; write its git URL, or its path starting with / or ."
        )),
    }
}

/// The settings that a daemon on `data_dir` would use for `context`.
pub fn read_config(data_dir: &Path, context: &Context) -> Result<Config> {
    match &context.config {
        Some(named) => Config::load(data_dir, Some(named)),
        None => OwnSettings::open(data_dir, None).as_written(),
    }
}

/// Checks the settings that a daemon on `data_dir` would use for `context`, and that the secrets and the
/// kernel that they name can be read.
pub fn check_config(data_dir: &Path, context: &Context) -> Result<MachineSettings> {
    let mut config = read_config(data_dir, context)?;
    config.guest_kernel.identity().map_err(|error| Error::new(Code::BadConfig, error))?;
    let proxy = config.network.proxy.as_ref().map_or(Ok(()), Proxy::check_secret);
    let checked =
        proxy.and_then(|()| config.credentials().try_for_each(|credential| credential.check_secret()));
    config.automations.values().try_for_each(automation::Rule::check_template)?;
    let of_clients: Vec<_> = config.secrets_of_clients().map(|file| file.clone()).collect();
    let of_servers =
        config.mcp.values().flat_map(|server| server.secret_files.values().chain(&server.token_file));
    let of_builds = config.repositories.values().flat_map(|repository| repository.build_secrets.values());
    let of_models = config.models.values().flat_map(Traits::secret_files);
    let mut files = of_clients.iter().chain(of_servers).chain(of_builds).chain(of_models);
    let checked =
        checked.and_then(|()| files.try_for_each(|file| rewarm_network::read_secret(file).map(drop)));
    checked.map_err(|error| Error::new(Code::BadConfig, error))?;
    for file in config.forges.values().flat_map(|forge| &forge.private_key_file) {
        rewarm_forge::AppKey::read(file)?;
    }
    Ok(MachineSettings::new(&config, context))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Config> {
        let data_dir = tempfile::tempdir().unwrap();
        std::fs::write(data_dir.path().join("config.toml"), text).unwrap();
        Config::load(data_dir.path(), None)
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let clean = load("[network]\nallow_private = [\"db.internal:5432\"]\n").unwrap();
        assert_eq!(clean.network.allow_private.len(), 1);
        assert_eq!(load("\u{feff}[network]\r\nallow_private = [\"db.internal:5432\"]\r\n").unwrap(), clean);
    }

    #[test]
    fn a_misspelt_key_gets_its_file_its_line_and_the_valid_keys() {
        let message = load("[network]\nalow_private = []\n").unwrap_err().message;
        for part in ["config.toml", "line 2", "`allow_private`"] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn a_repository_is_found_by_each_spelling_of_its_source_and_by_no_other() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("app")).unwrap();
        std::os::unix::fs::symlink("app", folder.path().join("link")).unwrap();
        let text = "[repositories.'./link']\n[repositories.'/gone//app/']\n[repositories.'https://git.test/a/app.git']";
        std::fs::write(folder.path().join("config.toml"), text).unwrap();
        let config = Config::load(folder.path(), None).unwrap();
        let has = |source: Source| config.repositories.contains_key(&source.identity());

        assert!(has(Source::parse("./app", folder.path()).unwrap().unwrap()));
        assert!(has(Source::Path("/gone/app".into())));
        assert!(!has(Source::Path("/gone/app.git".into())) && !has(Source::Path("/gone/app/part".into())));
        for url in [
            "https://git.test/a/app",
            "https://me:token@git.test/a/app.git/",
            "HTTPS://Git.test:443/A/App.GIT",
            "https://git.test/b/../a/app",
        ] {
            assert!(has(Source::Url(url.to_owned())), "{url}");
        }
        for url in ["https://git.test/b/app", "http://git.test/a/app", "https://git.test/a/app2"] {
            assert!(!has(Source::Url(url.to_owned())), "{url}");
        }
    }

    #[test]
    fn each_mistake_in_a_repository_a_credential_or_the_proxy_is_named() {
        let credential = |rest| format!("[[network.credentials]]\nsecret_file = 'a'\n{rest}");
        let automation = |schedule, rest| {
            format!(
                "[automations.a]\nimage = 'app'\nuser = 'bot'\ntrigger = {{ kind = 'cron', schedule = {schedule} }}\n{rest}"
            )
        };
        for (text, part) in [
            ("[repositories.app]".to_owned(), "\"app\" is not a repository"),
            ("[repositories.'a.test:app']\n[repositories.'a.test:app.git']".to_owned(), "twice"),
            ("[repositories.'/app']\nallow = []".to_owned(), "`network`"),
            ("[repositories.'/app']\nbuild_secrets.'A,B' = 'a'".to_owned(), "a variable's name"),
            ("[[schedule]]\nrepository = 'app'".to_owned(), "[[schedule]]: \"app\" is not a repository"),
            ("[[schedule]]\nrepository = '/app'\nevery = '0s'".to_owned(), "from 1 second"),
            ("[agents.other]".to_owned(), "[agents.other] needs a `command`"),
            ("[[hooks]]\ncommand = []".to_owned(), "needs a `command`"),
            ("[api]\npreview_url = 'http://10.0.0.1'".to_owned(), "a scheme and a domain"),
            ("[api]\nrequests_per_second = 0".to_owned(), "line 2"),
            ("[api]\nurl = 'https://a.test/under'".to_owned(), "a scheme and a host"),
            ("[forges.a]\nkind = 'gitea'\nurl = 'a.test'\nclient_secret_file = 'a'".to_owned(), "`members`"),
            (
                "[forges.a]\nkind = 'gitea'\nurl = 'a.test'\nadmins = ['acme/ops']".to_owned(),
                "@ORGANIZATION/TEAM",
            ),
            ("[forges.a]\nkind = 'github'\nurl = 'a.test'\napp_id = 1".to_owned(), "`private_key_file`"),
            (
                "[forges.a]\nkind = 'gitea'\nurl = 'a.test'\napp_id = 1\nprivate_key_file = 'a'".to_owned(),
                "only GitHub",
            ),
            (automation("'* * * * *'", ""), "either `prompt` or `prompt_file`"),
            (automation("'* * * * *'", "prompt = '{{ title'"), "[automations.a]: syntax error"),
            (automation("'* * * * *'", "prompt = 'Go'\nfilter = 'a =='"), "[automations.a]: syntax error"),
            (automation("'nightly'", "prompt = 'Go'"), "line 4"),
            ("remote = 's3://bucket'".to_owned(), "a fleet needs both"),
            ("remote = 's3://bucket'\ndatabase_url = 'mysql://db'".to_owned(), "postgres://USER@HOST"),
            ("[fleet]\nhost_timeout = '1s'".to_owned(), "from 3 seconds"),
            ("[fleet]\naddress = 'db:7071'".to_owned(), "line 2"),
            ("[kernel]\ndebian = 'sid'\nfile = 'vmlinux'".to_owned(), "[kernel]: keep one of"),
            ("[kernel]\npackage = 'linux-image-amd64'".to_owned(), "`package` needs `debian`"),
            ("[kernel]\ndebian = 'sid'\nmodules = 'lib'".to_owned(), "goes with `file`"),
            ("[kernel]\ndebian = '../sid'".to_owned(), "not the name of a Debian release"),
            ("cpu_baseline = 'pentium'".to_owned(), "expected one of `broadwell`, `skylake`"),
            ("[images]\nkeep = 0".to_owned(), "line 2"),
            ("[network.proxy]\nurl = 'http://p.test'\nuser = 'me'".to_owned(), "go together"),
            ("[network.proxy]\nurl = 'socks5://p.test'".to_owned(), "line 2"),
            (credential("host = '*.a.test'"), "*.a.test: `host` must be one name"),
            (credential("host = 'a.test'\nheader = 'Authorization: Bearer'"), "name alone"),
            (credential("host = 'a.test'\nheader = 'Host'"), "cannot hold a secret"),
            (credential("host = 'a.test'\nscheme = 'Bearer'\nuser = 'me'"), "leave out `scheme`"),
        ] {
            let message = load(&text).unwrap_err().message;
            assert!(message.contains(part) && message.contains("config.toml"), "{message}");
        }
    }

    #[test]
    fn a_secret_lies_beside_the_settings_and_only_a_check_needs_it() {
        let folder = tempfile::tempdir().unwrap();
        let text = "[[repositories.'/app'.network.credentials]]\nhost = 'a.test'\nsecret_file = 'token'";
        std::fs::write(folder.path().join("config.toml"), text).unwrap();
        Config::load(folder.path(), None).unwrap();
        assert!(
            check_config(folder.path(), &Context::default())
                .unwrap_err()
                .message
                .contains("/token: No such file")
        );
        std::fs::write(folder.path().join("token"), "s3cret\n").unwrap();
        check_config(folder.path(), &Context::default()).unwrap();
    }

    #[test]
    fn only_a_file_that_was_named_must_exist() {
        let data_dir = tempfile::tempdir().unwrap();
        assert_eq!(Config::load(data_dir.path(), None).unwrap(), Config::default());
        let missing = data_dir.path().join("other.toml");
        assert_eq!(Config::load(data_dir.path(), Some(&missing)).unwrap_err().code, Code::BadConfig);
    }
}
