//! Users' tokens for forges. The caller defines what a login holds.

use rewarm_types::User;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::{Json, Statement, sql};
use crate::{Records, Result, Topic};

impl Records {
    /// The logins of one user.
    pub async fn logins_of<T: DeserializeOwned>(&self, user: &User) -> Result<Vec<T>> {
        self.logins(sql!("SELECT body FROM logins WHERE person = $1", user)).await
    }

    /// The logins at the forge of this address, by their users' names.
    pub async fn logins_at<T: DeserializeOwned>(&self, forge: &str) -> Result<Vec<T>> {
        self.logins(sql!("SELECT body FROM logins WHERE forge = $1 ORDER BY person", forge)).await
    }

    /// One for each forge that anyone is signed in to.
    pub async fn a_login_at_each_forge<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.logins(sql!("SELECT MIN(body) FROM logins GROUP BY forge")).await
    }

    async fn logins<T: DeserializeOwned>(&self, statement: Statement) -> Result<Vec<T>> {
        Ok(statement.all(self.pool()?).await?.into_iter().map(|Json(login)| login).collect())
    }

    /// The addresses of the forges that `user` is signed in to.
    pub async fn forges_of(&self, user: &User) -> Result<Vec<String>> {
        sql!("SELECT forge FROM logins WHERE person = $1", user).all(self.pool()?).await
    }

    /// Adds or replaces a login.
    pub async fn save_login(&self, user: &User, forge: &str, login: &(impl Serialize + Sync)) -> Result<()> {
        let text = "INSERT INTO logins (person, forge, body) VALUES ($1, $2, $3) ON CONFLICT (person, forge) DO UPDATE SET body = $3";
        self.write(sql!(text, user, forge, Json(login))).await?;
        self.publish(Topic::Logins);
        Ok(())
    }

    /// Returns whether there was one.
    pub async fn remove_login(&self, user: &User, forge: &str) -> Result<bool> {
        let removed =
            self.write(sql!("DELETE FROM logins WHERE person = $1 AND forge = $2", user, forge)).await?;
        self.publish(Topic::Logins);
        Ok(removed > 0)
    }
}
