//! Who may use what. This is the table in docs/tokens.md, and nothing else decides any of it.
//!
//! Callers gather the facts, such as who owns a session or what a forge says, and ask [`allows`].

use rewarm_api::{Asker, User};
use rewarm_images::{Builder, Confinement};
use rewarm_sessions::{Environment, Task};
use rewarm_types::Source;
use serde::Deserialize;

use crate::settings::config::Config;

/// `[members]`
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Members {
    /// Those of which a member may build the first image. They are identities or patterns, once loaded.
    pub(crate) repositories: Vec<String>,
}

/// Whose rights apply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role<'a> {
    Admin,
    Member(&'a User),
    /// The daemon, for a schedule, a refresh or a pool.
    Nobody,
}

/// What someone wants.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Use<'a> {
    /// A repository's images. `by_forge` is whether its forge gives them the right that they need, if it is on one.
    Repository { source: &'a Source, by_forge: Option<bool> },
    /// Making the first image of a repository that they may use.
    FirstImage(&'a Source),
    /// Reading, prompting, cancelling or forking a session on a repository that they may use.
    JoinSession { is_owner: bool, is_shared: bool },
    /// Starting a session from what no branch or tag leads to, such as a stash.
    UnpublishedCommit,
    /// Writing a memory, or deciding on a proposal for it. `is_own` is whether it is in their own folder.
    ChangeMemory { is_own: bool },
    /// A budget above the operator's.
    LargerBudget,
    /// A build with all that the host can read and reach, of any size.
    TrustedBuild,
    /// One under `[mcp]`.
    McpServer { name: &'a str, source: &'a Source, is_untrusted: bool },
    /// One under `[agents]`, with its credentials.
    Agent { name: &'a str, source: &'a Source },
    /// Credentials that the host adds to a session's requests, and its repository's `allow_private`.
    NetworkRights { is_untrusted: bool },
}

impl<'a> Role<'a> {
    pub(crate) fn of(asker: &'a Asker) -> Self {
        match asker {
            Asker::Admin => Self::Admin,
            Asker::Member(user) => Self::Member(user),
            Asker::Nobody => Self::Nobody,
        }
    }
}

/// The table.
pub(crate) fn allows(config: &Config, role: Role<'_>, wanted: Use<'_>) -> bool {
    match wanted {
        Use::Repository { source, by_forge } => match (role, listed_users(config, source)) {
            (Role::Admin, _) => true,
            (Role::Member(user), Some(users)) => lists(users, user),
            (Role::Member(_), None) => by_forge.unwrap_or(true),
            (Role::Nobody, _) => false,
        },
        Use::FirstImage(source) => match role {
            Role::Admin => true,
            Role::Member(user) => {
                listed_users(config, source).is_some_and(|users| lists(users, user))
                    || covers(&config.members.repositories, source)
            }
            Role::Nobody => false,
        },
        Use::JoinSession { is_owner, is_shared } => matches!(role, Role::Admin) || is_owner || is_shared,
        Use::ChangeMemory { is_own } => matches!(role, Role::Admin) || is_own,
        Use::UnpublishedCommit | Use::LargerBudget | Use::TrustedBuild => matches!(role, Role::Admin),
        Use::McpServer { name, source, is_untrusted } => {
            let server = config.mcp.get(name).filter(|_| !is_untrusted);
            server.is_some_and(|server| {
                is_granted(role, server.users.as_deref(), server.repositories.as_deref(), source)
            })
        }
        Use::Agent { name, source } => {
            let agent = config.agents.get(name);
            agent.is_some_and(|agent| {
                is_granted(role, agent.users.as_deref(), agent.repositories.as_deref(), source)
            })
        }
        Use::NetworkRights { is_untrusted } => !is_untrusted,
    }
}

/// A repository's `users`, which take the place of its forge's word.
pub(crate) fn listed_users<'a>(config: &'a Config, source: &Source) -> Option<&'a [String]> {
    config.repositories.get(&source.identity())?.users.as_deref()
}

fn is_granted(
    role: Role<'_>,
    users: Option<&[String]>,
    repositories: Option<&[String]>,
    source: &Source,
) -> bool {
    let is_for_user = match role {
        Role::Admin => true,
        Role::Member(user) => users.map_or(repositories.is_some(), |users| lists(users, user)),
        Role::Nobody => false,
    };
    is_for_user && repositories.is_none_or(|patterns| covers(patterns, source))
}

fn lists(users: &[String], user: &User) -> bool {
    users.iter().any(|listed| listed == "*" || *listed == user.to_string())
}

/// A pattern is `*`, a repository, or an address that ends in `/*`.
fn covers(patterns: &[String], source: &Source) -> bool {
    let identity = source.identity();
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) if start.is_empty() || start.ends_with('/') => identity.starts_with(start),
        _ => *pattern == identity,
    })
}

/// The rights of a build that `role` asks for.
pub(crate) fn builder(config: &Config, role: Role<'_>) -> Builder {
    if allows(config, role, Use::TrustedBuild) {
        return Builder::Operator;
    }
    let user = if let Role::Member(user) = role { Some(user) } else { None };
    let quota = super::Quota::of(config, user);
    Builder::Confined(Confinement {
        user: user.cloned(),
        cpus: quota.cpus,
        memory: quota.memory,
        disk: quota.disk,
        token: None,
    })
}

/// Takes out of a session's environment all that the table does not allow for `task`.
pub(crate) fn confine(config: &Config, environment: &mut Environment, task: &Task<'_>) {
    let Task { requester, source, is_untrusted } = *task;
    let role = if requester.is_admin { Role::Admin } else { Role::Member(&requester.user) };
    let Environment { options, settings, .. } = environment;
    options.mcp.retain(|name, _| allows(config, role, Use::McpServer { name, source, is_untrusted }));
    options.agents.retain(|name, _| allows(config, role, Use::Agent { name, source }));
    settings.builder = builder(config, role);
    if !allows(config, role, Use::NetworkRights { is_untrusted }) {
        settings.policy.injection.credentials.clear();
        for repository in settings.repositories.values_mut() {
            repository.network.credentials.clear();
            repository.network.allow_private.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: &str = r#"
        members.repositories = ["https://git.test/Acme/*"]
        repositories."https://git.test/acme/vault".users = ["ann"]
        repositories."https://other.test/tool".users = ["bob"]
        mcp.closed = { url = "u" }
        mcp.anns = { url = "u", users = ["ann"] }
        mcp.apps = { url = "u", repositories = ["https://git.test/acme/app.git"] }
        mcp.both = { url = "u", users = ["ann"], repositories = ["https://git.test/acme/*"] }
        agents.closed = { command = ["a"] }
        agents.open = { command = ["a"], users = ["*"] }
    "#;

    #[test]
    fn the_table_holds() {
        let config = Config::parse(SETTINGS, "/config.toml".as_ref()).unwrap();
        let url = |url: &str| Source::Url(url.to_owned());
        let (app, vault) = (&url("https://git.test/acme/app"), &url("https://GIT.test/ACME/Vault.git"));
        let (tool, lookalike) = (&url("https://other.test/tool"), &url("https://git.test/acme-fake/app"));
        let climber = &url("https://git.test/acme/../bob/app");
        let mcp = |name, source| Use::McpServer { name, source, is_untrusted: false };
        // Each row has an admin, the members ann and bob, and the daemon by itself.
        let table = [
            (Use::Repository { source: app, by_forge: Some(true) }, "+++-"),
            (Use::Repository { source: app, by_forge: Some(false) }, "+---"),
            (Use::Repository { source: app, by_forge: None }, "+++-"),
            (Use::Repository { source: vault, by_forge: Some(true) }, "++--"),
            (Use::FirstImage(app), "+++-"),
            (Use::FirstImage(tool), "+-+-"),
            (Use::FirstImage(lookalike), "+---"),
            (Use::FirstImage(climber), "+---"),
            (Use::JoinSession { is_owner: false, is_shared: false }, "+---"),
            (Use::JoinSession { is_owner: true, is_shared: false }, "++++"),
            (Use::JoinSession { is_owner: false, is_shared: true }, "++++"),
            (Use::ChangeMemory { is_own: false }, "+---"),
            (Use::ChangeMemory { is_own: true }, "++++"),
            (Use::UnpublishedCommit, "+---"),
            (Use::LargerBudget, "+---"),
            (Use::TrustedBuild, "+---"),
            (mcp("closed", app), "+---"),
            (mcp("anns", tool), "++--"),
            (mcp("apps", app), "+++-"),
            (mcp("apps", vault), "----"),
            (mcp("both", vault), "++--"),
            (mcp("both", tool), "----"),
            (Use::McpServer { name: "apps", source: app, is_untrusted: true }, "----"),
            (Use::Agent { name: "closed", source: app }, "+---"),
            (Use::Agent { name: "open", source: app }, "+++-"),
            (Use::NetworkRights { is_untrusted: false }, "++++"),
            (Use::NetworkRights { is_untrusted: true }, "----"),
        ];
        let [ann, bob] = ["ann", "bob"].map(|name| name.parse().unwrap());
        let roles = [Role::Admin, Role::Member(&ann), Role::Member(&bob), Role::Nobody];
        for (wanted, expected) in table {
            let verdicts = roles.map(|role| if allows(&config, role, wanted) { '+' } else { '-' });
            assert_eq!(String::from_iter(verdicts), expected, "{wanted:?}");
        }
    }
}
