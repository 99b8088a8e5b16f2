//! Claims, records and collection between hosts with no VMs, against a real PostgreSQL and a folder as the bucket.

mod bucket;
mod claims;
mod entering;
mod fixture;
mod postgres;
