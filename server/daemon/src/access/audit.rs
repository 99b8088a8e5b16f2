//! The audit log.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::lock;
use crate::api::{Audited, Page};
use crate::http::Paging;
use crate::state::State;
use crate::{Code, Failure};

/// The ids that a request's path does not show, gathered while it is served.
#[derive(Clone, Default)]
pub(crate) struct Objects(Arc<Mutex<Vec<String>>>);

impl Objects {
    pub(crate) fn add(&self, id: String) {
        lock(&self.0).push(id);
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

fn id_at(time: SystemTime) -> String {
    format!("{:020}", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros())
}

impl State {
    /// The request has been served by now, so a failure can only be logged.
    pub(crate) async fn audit(&self, entry: Audited) {
        let (id, body) =
            (format!("{}{:08x}", id_at(entry.time), rand::random::<u32>()), crate::to_json(&entry));
        let write = async {
            let query = sqlx::query("INSERT INTO audit (id, body) VALUES ($1, $2)").bind(id).bind(&body);
            Ok::<_, Failure>(query.execute(self.pool().await?).await?)
        };
        if let Err(error) = write.await {
            tracing::error!("cannot add to the audit log: {error}: {body}");
        }
    }

    /// Newest first.
    pub(crate) async fn audited(&self, paging: Paging) -> Result<Page<Audited>, Failure> {
        let query = sqlx::query_as("SELECT id, body FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2");
        let (limit, before) = (paging.limit()?, paging.cursor.unwrap_or_else(|| "9".to_owned()));
        let rows: Vec<(String, String)> =
            query.bind(before).bind(i64::from(limit)).fetch_all(self.pool().await?).await?;
        let next = rows.last().filter(|_| rows.len() == usize::from(limit)).map(|(id, _)| id.clone());
        let items = rows.iter().map(|(_, body)| serde_json::from_str(body)).collect::<Result<_, _>>();
        Ok(Page::new(items.map_err(|error| Failure::new(Code::Damaged, error))?, next))
    }

    pub(crate) async fn trim_audit(&self, oldest: SystemTime) -> Result<(), Failure> {
        sqlx::query("DELETE FROM audit WHERE id < $1")
            .bind(id_at(oldest))
            .execute(self.pool().await?)
            .await?;
        Ok(())
    }
}
