//! The web configuration of an app: access rules, tokens, allowed origins, routes and static files.

mod access;
mod definition;
mod key_set;
mod name_pattern;
mod origin;
mod required_claims;
mod route;
mod tokens;

pub use self::access::{Access, FETCH_METHOD_NAME, OpenMethods};
pub use self::definition::{Site, StaticFiles};
pub use self::origin::Origin;
pub use self::route::{Route, is_reserved_path};
pub use self::tokens::{TokenAuthority, TokenSettings};
