//! The admin API and `/metrics`, which require the root token. `docs/http.md` lists the endpoints.
//!
//! `service` authenticates each request and passes it to the axum router in `routes`.

mod backup;
mod classes;
mod cluster;
mod deployments;
mod error;
mod extract;
mod failures;
mod import;
mod logs;
mod metrics;
mod migration;
mod object_target;
mod objects;
mod path;
mod peers;
mod responses;
mod routes;
mod service;
mod state;
mod totals;

pub use self::service::AdminApi;
pub use self::state::AdminState;
