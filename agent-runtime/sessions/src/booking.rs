//! Entering each reply of a model in the ledger.
//!
//! A reply is booked as it arrives, before anything is logged of it. So it counts even if it is then thrown away, and a
//! copy of its event, in a fork or in a parent's total, never counts again.

use std::sync::Arc;
use std::time::Duration;

use rewarm_machine::to_the_end;
use rewarm_model::Model;
use rewarm_records::Booking;
use rewarm_types::model::Usage;

use crate::Sessions;
use crate::work::Work;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

impl Work {
    /// Books a reply, even if the turn is cancelled meanwhile. If the database fails, that is tried again in the background.
    pub(crate) async fn book(&self, model: &Model, usage: Usage) {
        let cost = model.traits().cost(usage);
        let booking = Booking {
            id: format!("{:032x}", rand::random::<u128>()),
            time: self.log.now(),
            session: self.log.id,
            parent: self.origin.ancestors.first().copied(),
            model: model.name().to_string(),
            usage,
            cost,
            currency: cost.map(|_| self.environment.options.sessions.currency.clone()),
        };
        self.sessions.spend(model.name(), usage, cost);
        let sessions = Arc::clone(&self.sessions);
        to_the_end(async move {
            if let Err(error) = sessions.records().book(&booking).await {
                tracing::warn!("a reply in {} is not booked yet: {error}", booking.session);
                tokio::spawn(
                    sessions.stopping.clone().run_until_cancelled_owned(keep_trying(sessions, booking)),
                );
            }
        })
        .await;
    }
}

/// A write that seemed to fail may have landed. The booking's id keeps it from counting twice.
async fn keep_trying(sessions: Arc<Sessions>, booking: Booking) {
    loop {
        tokio::time::sleep(RETRY_INTERVAL).await;
        if sessions.records().book(&booking).await.is_ok() {
            return;
        }
    }
}
