//! Who is calling, and what they may do.
//!
//! The daemon's own socket and an admin's token may do everything. A member has the VMs, snapshots and sessions that
//! they made, from the repositories that they may use. [`rules`] has the table.

pub(crate) mod audit;
mod behalf;
mod call;
mod forge_rights;
mod grants;
pub(crate) mod owners;
mod quota;
mod repositories;
pub(crate) mod rules;
pub(crate) mod secret;
mod throttle;
mod tokens;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub(crate) use self::behalf::Opening;
pub(crate) use self::call::Call;
pub(crate) use self::grants::{GRANTS_KEY_FILE, Purpose};
pub(crate) use self::owners::Kind;
pub(crate) use self::quota::Quota;
pub(crate) use self::rules::Members;
use self::rules::Role;
pub(crate) use self::throttle::Throttle;
use crate::api::{Asker, TokenId, User};
use crate::{Code, Failure};

/// A caller.
#[derive(Clone)]
pub(crate) struct Principal {
    /// None on the daemon's own socket.
    pub(crate) token: Option<TokenId>,
    pub(crate) user: Option<User>,
    pub(crate) is_admin: bool,
    /// Cancelled when the token is revoked, or the daemon stops.
    pub(crate) ended: CancellationToken,
}

impl Principal {
    /// Their name, unless they are an admin.
    pub(crate) fn member(&self) -> Option<&User> {
        self.user.as_ref().filter(|_| !self.is_admin)
    }

    pub(crate) fn asker(&self) -> Asker {
        self.member().map_or(Asker::Admin, |user| Asker::Member(user.clone()))
    }

    pub(crate) fn role(&self) -> Role<'_> {
        self.member().map_or(Role::Admin, Role::Member)
    }

    /// What their idempotency keys and snapshots' names are kept under.
    pub(crate) fn scope(&self) -> String {
        self.user.as_ref().map(User::to_string).unwrap_or_default()
    }

    /// Refuses a member, who may not do `what`.
    pub(crate) fn require_admin(&self, what: &str) -> Result<(), Failure> {
        if self.is_admin {
            Ok(())
        } else {
            Err(Failure::new(Code::Forbidden, format!("only an admin can {what}")))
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
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
