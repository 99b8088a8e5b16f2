//! Who has each session open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use rewarm_api::{SessionId, User};
use rewarm_machine::lock;
use tokio::sync::watch;

type Room = watch::Sender<Vec<User>>;

#[derive(Default)]
pub(crate) struct Presence(Mutex<HashMap<SessionId, Weak<Room>>>);

/// One page's place in a session, until it is dropped.
pub(crate) struct Seat {
    room: Arc<Room>,
    news: watch::Receiver<Vec<User>>,
    user: User,
}

impl Presence {
    pub(crate) fn join(&self, session: SessionId, user: User) -> Seat {
        let mut rooms = lock(&self.0);
        rooms.retain(|_, room| room.strong_count() > 0);
        let entry = rooms.entry(session).or_default();
        let room = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&room);
        let news = room.subscribe();
        room.send_modify(|users| users.push(user.clone()));
        Seat { room, news, user }
    }
}

impl Seat {
    /// Waits for someone to come or go, and returns who is there.
    pub(crate) async fn changed(&mut self) -> Vec<User> {
        _ = self.news.changed().await;
        let mut users = self.news.borrow_and_update().clone();
        users.sort_by_key(User::to_string);
        users.dedup();
        users
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.room.send_modify(|users| {
            users.iter().position(|user| *user == self.user).map(|at| users.remove(at));
        });
    }
}
