//! The web configuration that all classes of one app share.

use std::collections::BTreeMap;

use super::origin::Origin;
use super::route::Route;
use super::tokens::TokenAuthority;
use crate::backend::Content;

pub struct Site {
    pub app: String,
    pub origins: Vec<Origin>,
    pub tokens: Option<TokenAuthority>,
    pub routes: Vec<Route>,
    pub files: StaticFiles,
}

/// Static files. Each key is a route's `static` directory, a slash, and the path in that directory.
pub type StaticFiles = BTreeMap<String, Content>;
