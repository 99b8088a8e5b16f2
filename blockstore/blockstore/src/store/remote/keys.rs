//! Which keys fetch the data of which lazy disk.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};

use super::location::Location;
use super::{Credentials, Remote};
use crate::error::Result;
use crate::sync::lock;

/// How many sets of keys are remembered, beside those that a remote has accepted.
const MAX_GIVEN: usize = 8;

/// Shared with the store, so that a disk that is being served gets renewed keys.
pub(crate) type SharedCredentials = Arc<Keys>;

#[derive(Default)]
pub(crate) struct Keys {
    /// Newest first.
    given: Mutex<VecDeque<Credentials>>,
    /// What each remote last accepted. Keys that are given later replace these only once the remote refuses them.
    accepted: Mutex<HashMap<Location, Credentials>>,
    pub(super) bucket: OnceLock<Arc<Remote>>,
}

impl Keys {
    pub(super) fn add(&self, credentials: &Credentials) {
        let mut given = lock(&self.given);
        given.retain(|known| known != credentials);
        given.push_front(credentials.clone());
        given.truncate(MAX_GIVEN);
    }

    /// Makes `request` with each set of keys that may be for `location`, until one works. Returns the first failure.
    pub(super) fn try_each<T>(
        &self,
        location: &Location,
        request: impl Fn(&Credentials) -> Result<T>,
    ) -> Result<T> {
        let mut first_failure = None;
        for credentials in self.candidates(location) {
            match request(&credentials) {
                Ok(answer) => {
                    lock(&self.accepted).insert(location.clone(), credentials);
                    return Ok(answer);
                }
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        // A folder needs no keys, and a bucket's error then says which are missing.
        first_failure.map_or_else(|| request(&Credentials::default()), Err)
    }

    /// Keys that came with the address of another server are tried last.
    fn candidates(&self, location: &Location) -> Vec<Credentials> {
        let accepted = lock(&self.accepted).get(location).cloned();
        let mut others = Vec::from(lock(&self.given).clone());
        others.retain(|keys| Some(keys) != accepted.as_ref());

        others.sort_by_key(|keys| keys.endpoint() != location.endpoint());
        accepted.into_iter().chain(others).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::Error;

    fn keys(id: &str, endpoint: &str) -> Credentials {
        [("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", "secret"), ("AWS_ENDPOINT_URL", endpoint)]
            .into_iter()
            .collect()
    }

    #[test]
    fn each_remote_keeps_the_keys_that_it_accepts_until_it_refuses_them() {
        let [first, second] = ["first", "second"].map(|id| keys(id, "https://a.test"));
        let (store, sent) = (Keys::default(), RefCell::new(Vec::new()));
        let fetch = |url, valid: &Credentials| {
            let fetched = store.try_each(&Location::new(url, &first).unwrap(), |keys| {
                sent.borrow_mut().push(keys.clone());
                if keys == valid { Ok(()) } else { Err(Error::Cancelled) }
            });
            fetched.map(|()| sent.take().len()).unwrap()
        };
        [&first, &second, &keys("foreign", "https://b.test")].into_iter().for_each(|keys| store.add(keys));
        assert_eq!([fetch("s3://one", &first), fetch("s3://two", &second)], [2, 1]);

        (0..MAX_GIVEN).for_each(|number| store.add(&keys(&number.to_string(), "https://a.test")));
        assert_eq!([fetch("s3://one", &first), fetch("s3://two", &second)], [1, 1]);

        let renewed = keys("renewed", "https://a.test");
        store.add(&renewed);
        assert_eq!([fetch("s3://one", &renewed), fetch("s3://one", &renewed)], [2, 1]);
    }
}
