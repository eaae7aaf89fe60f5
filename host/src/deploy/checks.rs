//! Validates a parsed manifest against the app's classes, and against the other apps on the host.

use anyhow::{Result, bail, ensure};

use super::manifest::Manifest;
use crate::common::error::describe_unknown_name;
use crate::common::secrets::Secrets;
use crate::guest::{Description, Handler};
use crate::site::{Access, FETCH_METHOD_NAME, Route, Site};

/// `descriptions` must be in the order of the manifest's classes.
pub fn validate_manifest<'a>(
    manifest: &Manifest,
    descriptions: impl Iterator<Item = &'a Description>,
) -> Result<()> {
    let mut stateless_classes = Vec::new();
    for (settings, description) in manifest.classes.values().zip(descriptions) {
        validate_access(manifest, &settings.access, description)?;
        if settings.stateless {
            let class_name = &description.class;
            ensure!(
                description.handlers.contains(&Handler::Fetch),
                "`{class_name}` is stateless, so it needs a fetch handler"
            );
            stateless_classes.push(class_name.as_str());
        }
    }
    validate_routes(&manifest.routes, &stateless_classes)
}

fn validate_access(manifest: &Manifest, access: &Access, description: &Description) -> Result<()> {
    let class_name = &description.class;
    let mut known_methods: Vec<&str> = description
        .methods
        .iter()
        .map(|method| &*method.name)
        .collect();
    if description.handlers.contains(&Handler::Fetch) {
        known_methods.push(FETCH_METHOD_NAME);
    }
    for method in access.public.iter().chain(&access.token) {
        match known_methods.iter().filter(|name| *name == method).count() {
            0 => bail!(
                "in the `access` of `{class_name}`, {}",
                describe_unknown_name("method", method, known_methods)
            ),
            1 => {}
            _ => bail!(
                "`{class_name}` has both a method and a handler named fetch, which `access` \
                 cannot distinguish"
            ),
        }
        ensure!(
            !access.public.contains(method) || !access.token.contains(method),
            "`{class_name}` lists `{method}` in both `access.public` and `access.token`"
        );
    }
    ensure!(
        access.token.is_empty() || manifest.has_tokens(),
        "`{class_name}` sets `access.token`, so the manifest needs [tokens]"
    );
    ensure!(
        access.names.is_none() || !access.token.is_empty(),
        "the `access.names` of `{class_name}` applies only to its `access.token`, which is empty"
    );
    Ok(())
}

fn validate_routes(routes: &[Route], stateless_classes: &[&str]) -> Result<()> {
    for (index, route) in routes.iter().enumerate() {
        ensure!(
            route.handler.is_some() || route.static_directory.is_some(),
            "a route needs `handler` or `static`"
        );
        if let Some(class_name) = route.handler.as_deref() {
            ensure!(
                stateless_classes.contains(&class_name),
                "`{class_name}` is a route's handler, so it needs `stateless = true` under \
                 [classes.{class_name}]"
            );
        }
        let is_duplicate = routes[..index]
            .iter()
            .any(|earlier_route| earlier_route.has_same_host_and_path(route));
        ensure!(!is_duplicate, "there are two routes for {route}");
    }
    Ok(())
}

/// Fails if the app of `manifest` would share a secret prefix or a route with `other_site`.
pub fn check_app_conflicts(manifest: &Manifest, other_site: &Site) -> Result<()> {
    let name = &manifest.name.0;
    let other_name = &other_site.app;
    ensure!(
        Secrets::get_variable_prefix(name) != Secrets::get_variable_prefix(other_name),
        "the app `{name}` would share its secrets with the app `{other_name}`, since their names \
         differ only in case, `-` or `_`"
    );
    for route in &manifest.routes {
        let is_duplicate = other_site
            .routes
            .iter()
            .any(|other_route| other_route.has_same_host_and_path(route));
        ensure!(
            !is_duplicate,
            "the app `{other_name}` has the route {route}, so `{name}` cannot use it; set the \
             route's `host` or `path`, or if `{other_name}` was renamed to `{name}`, set \
             `transferred_from = \"{other_name}\"` on each class"
        );
    }
    Ok(())
}
