use std::time::Duration;

use dormouse_sdk::{Handle, Result, alarm, call, class, exclusive, send, sleep, storage};

// An entry that a call causes indirectly is that call's `entry` plus one of these offsets.
const SEND_OFFSET: u32 = 1000;
const ALARM_OFFSET: u32 = 2000;
const CALL_OFFSET: u32 = 3000;
const AFTER_CALL_OFFSET: u32 = 4000;

#[derive(Default)]
pub struct Journal;

/// An append-only list of numbers, for the simulation. A method that takes `entry` returns the
/// length right after appending it.
#[class]
impl Journal {
    pub fn length(&self) -> Result<u32> {
        Ok(storage::get("length")?.unwrap_or(0))
    }

    pub fn append(&mut self, entry: u32) -> Result<u32> {
        write_entry(self.length()?, entry)
    }

    /// Stores a value so large that the host no longer preloads the keys, so turns wait for reads.
    pub fn pad(&mut self) -> Result<()> {
        storage::put("padding", &" ".repeat(17_000))
    }

    pub fn and_panic(&mut self, entry: u32, target: &str) -> Result<u32> {
        self.and_send(entry, target)?;
        panic!("told to")
    }

    pub fn and_send(&mut self, entry: u32, target: &str) -> Result<u32> {
        let length = self.append(entry)?;
        send::<Self>(target).append(SEND_OFFSET + entry)?;
        Ok(length)
    }

    pub fn and_ring(&mut self, entry: u32) -> Result<u32> {
        storage::put(&format!("ring/{entry}"), &entry)?;
        alarm::set_in(Duration::from_secs(1))?;
        self.append(entry)
    }

    pub async fn and_call(this: Handle<Self>, entry: u32, target: &str) -> Result<u32> {
        let length = this.with(|journal| journal.append(entry))?;
        _ = call::<Self>(target).append(CALL_OFFSET + entry).await;
        this.with(|journal| journal.append(AFTER_CALL_OFFSET + entry))?;
        Ok(length)
    }

    pub async fn exclusively(this: Handle<Self>, entry: u32) -> Result<u32> {
        let section = exclusive(async || {
            let length = this.with(|journal| journal.length())?;
            sleep(Duration::from_millis(500)).await;
            write_entry(length, entry)
        });
        section.await
    }

    #[alarm]
    fn handle_alarm(&mut self) -> Result<()> {
        let pending_entries = storage::list::<u32>()
            .prefix("ring/")
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        for (key, entry) in pending_entries {
            storage::delete(&key)?;
            self.append(ALARM_OFFSET + entry)?;
        }
        Ok(())
    }
}

fn write_entry(index: u32, entry: u32) -> Result<u32> {
    storage::put(&format!("entry/{index:04}"), &entry)?;
    storage::put("length", &(index + 1))?;
    Ok(index + 1)
}
