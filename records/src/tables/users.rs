//! Users. They have no table: a user is a name that tokens, logins, VMs or sessions belong to.

use std::time::SystemTime;

use rewarm_types::User;
use rewarm_types::access::UserInfo;

use crate::sql::sql;
use crate::{Records, Result};

const SELECT: &str = "
    SELECT name,
        (SELECT COUNT(*) FROM tokens WHERE person = name AND is_admin = 1),
        (SELECT COUNT(*) FROM tokens WHERE person = name),
        (SELECT COUNT(*) FROM browsers JOIN tokens ON token = id WHERE person = name AND end_ms > $3),
        (SELECT COUNT(*) FROM leased_vms WHERE owner = name),
        (SELECT COUNT(*) FROM sessions WHERE owner = name AND state <> 'closed')
    FROM (
        SELECT person AS name FROM tokens
        UNION SELECT person FROM logins
        UNION SELECT owner FROM leased_vms
        UNION SELECT owner FROM sessions WHERE state <> 'closed'
    ) AS everyone
    WHERE name > $1 ORDER BY name LIMIT $2";

impl Records {
    /// Up to `limit` users by name, from the one after `after`, with what each has at `time`.
    pub async fn users(&self, after: Option<User>, limit: u16, time: SystemTime) -> Result<Vec<UserInfo>> {
        let after = after.map(String::from).unwrap_or_default();
        let rows = sql!(SELECT, after, limit, time).all(self.pool()?).await?;
        let logins: Vec<(User, String)> =
            sql!("SELECT person, forge FROM logins WHERE person > $1 ORDER BY forge", after)
                .all(self.pool()?)
                .await?;
        let describe = |(user, admin, tokens, browsers, vms, sessions)| {
            let own_logins = logins.iter().filter(|(person, _)| *person == user);
            let forges = own_logins.map(|(_, forge)| forge.clone()).collect();
            UserInfo { user, admin, tokens, browsers, forges, vms, sessions }
        };
        Ok(rows.into_iter().map(describe).collect())
    }
}
