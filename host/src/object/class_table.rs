//! The classes that a host currently serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::class::Class;
use crate::common::error::{CallError, ErrorCode, describe_unknown_name};
use crate::common::ids::ClassId;
use crate::site::Site;

/// The current [`ClassSet`]. A deploy replaces the whole set atomically.
#[derive(Default)]
pub struct ClassTable {
    current: RwLock<Arc<ClassSet>>,
}

impl ClassTable {
    pub fn get_snapshot(&self) -> Arc<ClassSet> {
        self.current.read().clone()
    }

    /// Returns the previous set.
    pub(super) fn replace(&self, classes: Arc<ClassSet>) -> Arc<ClassSet> {
        std::mem::replace(&mut *self.current.write(), classes)
    }

    /// `name` may be a name that the class had before it was renamed.
    pub fn get_by_name(&self, name: &str) -> Result<Arc<Class>, CallError> {
        self.current.read().get_by_name(name).cloned()
    }

    pub fn get_by_id(&self, id: ClassId) -> Option<Arc<Class>> {
        self.current.read().get_by_id(id).cloned()
    }

    pub fn get_max_drain_timeout(&self) -> Duration {
        let classes = self.get_snapshot();
        let timeouts = classes.iter().map(|class| class.settings.drain_timeout);
        timeouts.max().unwrap_or_default()
    }

    /// Returns the class `name`, if objects of the class `caller` may call it.
    pub(super) fn get_callable(&self, caller: &Class, name: &str) -> Result<Arc<Class>, CallError> {
        let class = self.get_by_name(name)?;
        let caller_app = &caller.site.app;
        // Until it is deployed again, an app's code may still call a class that it has transferred.
        let is_allowed = class.site.app == *caller_app
            || class.settings.callers.contains(caller_app)
            || class.settings.transferred_from.as_ref() == Some(caller_app);
        if !is_allowed {
            let message = format!(
                "{0} belongs to the app `{1}`, whose manifest would need \
                 `callers = [\"{caller_app}\"]` under [classes.{0}]",
                class.name, class.site.app
            );
            return Err(CallError::new(ErrorCode::Forbidden, message));
        }
        class.check_has_objects()?;
        Ok(class)
    }

    /// Fails if a send of `method` between these two classes cannot be delivered now. The sender's
    /// class may no longer exist.
    pub fn check_send(&self, sender: &str, receiver: &str, method: &str) -> Result<(), CallError> {
        let receiver = match self.get_by_name(sender) {
            Ok(sender) => self.get_callable(&sender, receiver)?,
            Err(_) => self.get_by_name(receiver)?,
        };
        receiver.find_method(method)?;
        Ok(())
    }
}

/// An immutable set of classes.
#[derive(Default)]
pub struct ClassSet {
    by_id: HashMap<ClassId, Arc<Class>>,
    /// Includes the names that classes had before they were renamed.
    by_name: HashMap<String, Arc<Class>>,
    sites: Vec<Arc<Site>>,
}

impl ClassSet {
    pub fn new(classes: Vec<Arc<Class>>, former_names: Vec<(String, ClassId)>) -> Self {
        let by_id: HashMap<_, _> = classes
            .iter()
            .map(|class| (class.id, class.clone()))
            .collect();
        let mut by_name: HashMap<_, _> = former_names
            .into_iter()
            .filter_map(|(name, id)| Some((name, by_id.get(&id)?.clone())))
            .collect();
        let mut sites_by_app = HashMap::new();
        for class in &classes {
            by_name.insert(class.name.to_string(), class.clone());
            sites_by_app.insert(&class.site.app, class.site.clone());
        }
        let sites = sites_by_app.into_values().collect();
        Self {
            by_id,
            by_name,
            sites,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Class>> {
        self.by_id.values()
    }

    /// One for each app.
    pub fn sites(&self) -> &[Arc<Site>] {
        &self.sites
    }

    pub fn list_former_names(&self, class: &Class) -> Vec<String> {
        self.by_name
            .iter()
            .filter(|(name, candidate)| candidate.id == class.id && ***name != *class.name)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn get_by_id(&self, id: ClassId) -> Option<&Arc<Class>> {
        self.by_id.get(&id)
    }

    fn get_by_name(&self, name: &str) -> Result<&Arc<Class>, CallError> {
        self.by_name.get(name).ok_or_else(|| {
            let known_names = self.iter().map(|class| &*class.name);
            CallError::new(
                ErrorCode::UnknownClass,
                describe_unknown_name("class", name, known_names),
            )
        })
    }
}
