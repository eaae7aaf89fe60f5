//! The second version of the app. Its migration fails on a cart with duplicate items.

#[macro_use]
#[path = "../../one/src/counter.rs"]
mod counter;

define_counter!(VersionedCounter, 2);

#[derive(Default)]
pub struct Cart;

#[class]
impl Cart {
    #[migrations]
    const SCHEMA: &[&str] = &[
        "CREATE TABLE items (name TEXT)",
        "CREATE UNIQUE INDEX once ON items (name)",
    ];

    pub fn count_items(&self) -> Result<u64> {
        dormouse_sdk::sql::one("SELECT count(*) FROM items", ())
    }
}
