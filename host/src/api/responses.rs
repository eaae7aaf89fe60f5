//! The response bodies that only the admin API defines.

use serde::{Deserialize, Serialize};

use crate::backend::ClassTotals;
use crate::common::ids::Address;
use crate::guest::Description;
use crate::object::{AlarmSummary, ObjectRuntime};
use crate::site::OpenMethods;

/// An entry of `GET /admin/classes`.
#[derive(Serialize, Deserialize)]
pub struct ServedClass {
    pub app: String,
    /// The BLAKE3 hash of the class's component.
    #[serde(rename = "component")]
    pub component_hash: String,
    /// The BLAKE3 hash of the app's manifest.
    #[serde(rename = "manifest")]
    pub manifest_hash: String,
    #[serde(rename = "awake")]
    pub awake_count: usize,
    pub description: Description,
    pub former_names: Vec<String>,
    #[serde(default)]
    pub access: OpenMethods,
}

impl ServedClass {
    /// Returns the classes that `objects` serves, sorted by name.
    pub fn list_all(objects: &ObjectRuntime) -> Vec<Self> {
        let class_set = objects.classes().get_snapshot();
        let mut classes: Vec<_> = class_set
            .iter()
            .map(|class| Self {
                app: class.site.app.clone(),
                component_hash: class.component_hash.to_string(),
                manifest_hash: class.manifest_hash.to_string(),
                awake_count: objects.registry().get_class(class.id).count_awake(),
                description: class.program.description.clone(),
                former_names: class_set.list_former_names(class),
                access: class.settings.access.list_open_methods(),
            })
            .collect();
        classes.sort_by(|left, right| left.description.class.cmp(&right.description.class));
        classes
    }
}

/// An entry of `GET /admin/stored`.
#[derive(Serialize, Deserialize)]
pub struct StoredClass {
    pub class: String,
    pub app: String,
    #[serde(rename = "served")]
    pub is_served: bool,
    #[serde(flatten)]
    pub totals: ClassTotals,
}

/// The response of `POST /admin/classes/{class}/migrate`, for one page of objects.
#[derive(Default, Serialize, Deserialize)]
pub struct MigrationReport {
    /// The name of the page's last object, or `None` if the page is empty.
    #[serde(rename = "last")]
    pub last_name: Option<String>,
    #[serde(rename = "seen")]
    pub object_count: u64,
    #[serde(rename = "migrated")]
    pub migrated_count: u64,
    /// The object name and error message of each failed migration.
    #[serde(rename = "failed")]
    pub failures: Vec<(String, String)>,
}

/// An entry of `GET /admin/alarms`.
#[derive(Serialize, Deserialize)]
pub struct FailingAlarm {
    pub object: Address,
    #[serde(flatten)]
    pub alarm: AlarmSummary,
}
