//! The [`outbox`] store for PostgreSQL, MySQL, MariaDB and SQLite, on your own sqlx pool.
//!
//! Turn on the feature `postgres`, `mysql` or `sqlite`. TLS is whatever your own `sqlx` dependency enables. Start at
//! [`Outbox`]; [`admin`] is for operating it.

#![cfg_attr(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")), allow(unused))]

pub mod admin;
mod attention;
mod enqueue;
mod handle;
mod history;
mod migrate;
mod options;
mod receive;
mod relay;
mod repair;
mod sql;
mod tables;

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "mysql", feature = "sqlite"))]
mod runs;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use handle::Outbox;
pub use sql::Backend;
