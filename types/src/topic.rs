//! The topics of the change feed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A kind of thing that has changed, and that a client should read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// Which sessions there are, or who may see them.
    Sessions,
    /// Images, their builds and their schedules.
    Images,
    /// VMs and their leases.
    Vms,
    /// Users' logins at forges.
    Logins,
    /// The daemon's settings.
    Settings,
    /// Repositories' secrets.
    Secrets,
    /// Memories and proposals.
    Memories,
    /// Automations' runs, and webhooks.
    Automations,
    /// Tokens.
    Tokens,
    /// A fleet's hosts.
    Hosts,
    /// The audit log.
    Audit,
    /// What has been spent on models.
    Costs,
}

impl Topic {
    /// Those that a member is told of.
    pub const FOR_MEMBERS: [Self; 6] =
        [Self::Sessions, Self::Images, Self::Vms, Self::Logins, Self::Settings, Self::Memories];
    /// The others.
    pub const FOR_ADMINS: [Self; 6] =
        [Self::Secrets, Self::Automations, Self::Tokens, Self::Hosts, Self::Audit, Self::Costs];
}
