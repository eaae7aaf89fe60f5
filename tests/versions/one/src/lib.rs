//! The first version of an app, for the tests of deploys.

#[macro_use]
mod counter;

define_counter!(VersionedCounter, 1);

#[derive(Default)]
pub struct Cart;

#[class]
impl Cart {
    #[migrations]
    const SCHEMA: &[&str] = &["CREATE TABLE items (name TEXT)"];

    pub fn put(&mut self, name: &str) -> Result<u64> {
        dormouse_sdk::sql::execute("INSERT INTO items VALUES (?)", [name])
    }

    pub fn pay(&mut self, counter_name: &str) -> Result<()> {
        dormouse_sdk::send::<VersionedCounter>(counter_name).add(1)
    }
}
