use dormouse_sdk::{Result, class, storage};

#[derive(Default)]
pub struct Counter;

#[class]
impl Counter {
    pub fn get(&self) -> Result<i64> {
        Ok(storage::get("count")?.unwrap_or(0))
    }

    pub fn add(&mut self, by: i64) -> Result<i64> {
        let count = self
            .get()?
            .checked_add(by)
            .ok_or("the count would overflow")?;
        storage::put("count", &count)?;
        Ok(count)
    }
}
