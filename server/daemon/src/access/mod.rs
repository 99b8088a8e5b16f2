//! Who is calling, and what they may do.
//!
//! The daemon's own socket and an admin's token may do everything. A member has the VMs, snapshots and sessions that
//! they made, from the repositories that they may use. [`rules`] has the table.

pub mod audit;
mod behalf;
mod call;
mod forge_rights;
mod grants;
mod owners;
mod presence;
mod quota;
mod repositories;
pub(crate) mod rules;
pub mod secret;
mod throttle;
mod tokens;

use std::collections::HashMap;
use std::sync::Mutex;

use rewarm_api::{Asker, Code, TokenId, User};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub use self::behalf::Opening;
pub use self::call::Call;
pub(crate) use self::grants::GRANTS_KEY_FILE;
pub use self::grants::Purpose;
pub use self::quota::Limits;
pub(crate) use self::quota::Quota;
pub(crate) use self::rules::Members;
use self::rules::Role;
pub(crate) use self::throttle::Throttle;
use crate::{Error, Result};

/// A caller.
#[derive(Clone)]
pub struct Principal {
    /// None on the daemon's own socket.
    pub token: Option<TokenId>,
    /// Whose token it is.
    pub user: Option<User>,
    /// Whether they may do everything.
    pub is_admin: bool,
    /// Cancelled when the token is revoked, or the daemon stops.
    pub ended: CancellationToken,
}

impl Principal {
    /// The user that they act as, which is `admin` without a token or with one that names nobody.
    pub fn name(&self) -> User {
        self.user.clone().unwrap_or_else(User::admin)
    }

    /// Their name, unless they are an admin.
    pub fn member(&self) -> Option<&User> {
        self.user.as_ref().filter(|_| !self.is_admin)
    }

    /// Whose rights their requests have.
    pub fn asker(&self) -> Asker {
        self.member().map_or(Asker::Admin, |user| Asker::Member(user.clone()))
    }

    pub(crate) fn role(&self) -> Role<'_> {
        self.member().map_or(Role::Admin, Role::Member)
    }

    /// What their idempotency keys and snapshots' names are kept under.
    pub fn scope(&self) -> String {
        self.user.as_ref().map(User::to_string).unwrap_or_default()
    }

    /// Refuses a member, who may not do `what`.
    pub(crate) fn require_admin(&self, what: &str) -> Result<()> {
        if self.is_admin {
            Ok(())
        } else {
            Err(Error::new(Code::Forbidden, format!("only an admin can {what}")))
        }
    }
}

/// What is kept in memory about callers.
#[derive(Default)]
pub(crate) struct Access {
    endings: Mutex<HashMap<TokenId, CancellationToken>>,
    key: OnceCell<[u8; 32]>,
    rights: Mutex<forge_rights::ForgeRights>,
    reservations: quota::Reservations,
    pub(crate) throttle: Throttle,
    pub(crate) presence: presence::Presence,
}
