//! Statements, with our own types as their arguments and columns.
//!
//! The tables that SQLite and PostgreSQL share have only text, bytes and 64-bit integers. Times are milliseconds since
//! 1970, truth is 0 or 1, and structured values are JSON.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use rewarm_types::{HostId, Name, ProposalId, SessionId, SnapshotId, TokenId, User, VmId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Executor, Row as _, ValueRef};

use crate::{Error, Result, Unit};

/// A statement and its arguments, which it names `$1`, `$2` and so on. Users' text goes only into the arguments.
macro_rules! sql {
    ($text:expr $(, $argument:expr)* $(,)?) => {
        $crate::sql::Statement::new($text)$(.with(&$argument))*
    };
}
pub(crate) use sql;

type AnyQuery = Query<'static, Any, AnyArguments>;

pub(crate) struct Statement(AnyQuery);

impl Statement {
    pub(crate) fn new(text: impl Into<Cow<'static, str>>) -> Self {
        Self(match text.into() {
            Cow::Borrowed(text) => sqlx::query(text),
            Cow::Owned(text) => sqlx::query(AssertSqlSafe(text)),
        })
    }

    pub(crate) fn with<T: Argument + ?Sized>(self, argument: &T) -> Self {
        Self(T::bind(Some(argument), self.0))
    }

    /// Returns how many rows it changed.
    pub(crate) async fn run(self, database: impl Executor<'_, Database = Any>) -> Result<u64> {
        Ok(self.0.execute(database).await?.rows_affected())
    }

    pub(crate) async fn all<T: Row>(self, database: impl Executor<'_, Database = Any>) -> Result<Vec<T>> {
        self.0.fetch_all(database).await?.iter().map(T::read).collect()
    }

    /// Runs a statement that gives at most one row. It is read to its end, which is when SQLite commits it.
    pub(crate) async fn find<T: Row>(self, database: impl Executor<'_, Database = Any>) -> Result<Option<T>> {
        Ok(self.all(database).await?.pop())
    }

    pub(crate) async fn one<T: Row>(self, database: impl Executor<'_, Database = Any>) -> Result<T> {
        Ok(self.find(database).await?.ok_or(sqlx::Error::RowNotFound)?)
    }
}

/// A value that a statement can take. A null needs a type too.
pub(crate) trait Argument {
    fn bind(value: Option<&Self>, query: AnyQuery) -> AnyQuery;
}

pub(crate) trait Column: Sized {
    fn at(row: &AnyRow, index: usize) -> Result<Self>;
}

/// One column, or a tuple of them.
pub(crate) trait Row: Sized {
    fn read(row: &AnyRow) -> Result<Self>;
}

/// Gives a type its place in the database: what it is stored as, and how it gets there and back.
macro_rules! stored {
    ($($type:ty),+ as $stored:ty: $store:expr, $load:expr) => {$(
        impl Argument for $type {
            fn bind(value: Option<&Self>, query: AnyQuery) -> AnyQuery {
                let store: fn(&Self) -> $stored = $store;
                query.bind(value.map(store))
            }
        }

        impl Column for $type {
            fn at(row: &AnyRow, index: usize) -> Result<Self> {
                let load: fn($stored) -> Result<Self> = $load;
                load(row.try_get(index)?)
            }
        }
    )+};
}

stored!(i64 as i64: |number| *number, Ok);
stored!(bool as i64: |truth| (*truth).into(), |number| Ok(number != 0));
stored!(u16, u32, u64, usize as i64: |number| clamped(*number), |number| number.try_into().map_err(unreadable));
stored!(Duration as i64: |span| clamped(span.as_millis()), |ms| Ok(Duration::from_millis(ms.unsigned_abs())));
stored!(SystemTime as i64: |time| unix_ms(*time), |ms| Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(ms.unsigned_abs())));
stored!(Vec<u8> as Vec<u8>: Clone::clone, Ok);
stored!(String as String: |text| without_nul(text), Ok);
stored!(HostId, Name, ProposalId, SessionId, SnapshotId, TokenId, Unit, User, VmId as String:
    ToString::to_string, |text| text.parse().map_err(unreadable));

impl Argument for str {
    fn bind(value: Option<&Self>, query: AnyQuery) -> AnyQuery {
        query.bind(value.map(without_nul))
    }
}

impl<T: Argument + ?Sized> Argument for &T {
    fn bind(value: Option<&Self>, query: AnyQuery) -> AnyQuery {
        T::bind(value.copied(), query)
    }
}

impl<T: Argument> Argument for Option<T> {
    fn bind(value: Option<&Self>, query: AnyQuery) -> AnyQuery {
        T::bind(value.and_then(Option::as_ref), query)
    }
}

impl<T: Column> Column for Option<T> {
    fn at(row: &AnyRow, index: usize) -> Result<Self> {
        if row.try_get_raw(index)?.is_null() { Ok(None) } else { T::at(row, index).map(Some) }
    }
}

/// A value that is stored as JSON.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> Argument for Json<T> {
    fn bind(value: Option<&Self>, query: AnyQuery) -> AnyQuery {
        query.bind(
            value
                .map(|json| serde_json::to_string(&json.0).expect("records are plain data with UTF-8 paths")),
        )
    }
}

impl<T: DeserializeOwned> Column for Json<T> {
    fn at(row: &AnyRow, index: usize) -> Result<Self> {
        serde_json::from_str(&String::at(row, index)?).map(Self).map_err(unreadable)
    }
}

impl<T: Column> Row for T {
    fn read(row: &AnyRow) -> Result<Self> {
        T::at(row, 0)
    }
}

macro_rules! tuples {
    ($first:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: Column, $($rest: Column),+> Row for ($first, $($rest),+) {
            fn read(row: &AnyRow) -> Result<Self> {
                let mut indexes = 1..;
                Ok(($first::at(row, 0)?, $($rest::at(row, indexes.next().unwrap_or_default())?),+))
            }
        }
        tuples!($($rest)+);
    };
}
tuples!(A B C D E F G H I);

pub(crate) fn unreadable(cause: impl ToString) -> Error {
    Error::Row(cause.to_string())
}

pub(crate) fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// PostgreSQL's text cannot hold a NUL.
fn without_nul(text: &str) -> String {
    text.replace('\0', " ")
}

/// A time as the database holds it.
pub fn unix_ms(time: SystemTime) -> i64 {
    clamped(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis())
}

/// No array can be bound, so a statement for PostgreSQL takes this apart with `string_to_array`.
pub(crate) fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// Which end a list starts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// What was made first.
    #[default]
    OldestFirst,
    /// What was made last.
    NewestFirst,
}

/// A row's place in a list that is in the order of time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub struct Position {
    /// When it was made, in milliseconds since 1970.
    pub time_ms: i64,
    /// Breaks ties.
    pub id: String,
}

impl Position {
    /// The position of the row `id`, which was made at `time`.
    pub fn new(time: SystemTime, id: impl ToString) -> Self {
        Self { time_ms: unix_ms(time), id: id.to_string() }
    }
}

/// Which rows of such a list to read. By default that is all of them.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Only this user's.
    pub owner: Option<User>,
    /// Which end to start from.
    pub order: Order,
    /// The last row of the page before.
    pub after: Option<Position>,
    /// The most rows to return.
    pub limit: Option<u16>,
}

impl Listing {
    /// Completes `select`, which ends in a condition, to one that reads this page by the columns `time` and `id`. It may
    /// use `$4` for the owner, and further arguments from `$5` on.
    pub(crate) fn statement(&self, select: &str, time: &str, id: &str) -> Statement {
        let (beyond, direction, start_ms) = match self.order {
            Order::OldestFirst => (">", "ASC", i64::MIN),
            Order::NewestFirst => ("<", "DESC", i64::MAX),
        };
        let after = self.after.clone().unwrap_or(Position { time_ms: start_ms, id: String::new() });
        let text = format!(
            "{select} AND ({time}, {id}) {beyond} ($1, $2) ORDER BY {time} {direction}, {id} {direction} LIMIT $3"
        );
        sql!(text, after.time_ms, after.id, self.limit.map_or(i64::MAX, i64::from), self.owner)
    }

    /// The condition for the owner. Without one it leaves the column out, so that the index by time is used.
    pub(crate) fn owned(&self) -> &'static str {
        if self.owner.is_some() { "owner = $4" } else { "CAST($4 AS TEXT) IS NULL" }
    }
}
