use std::time::Duration;

use dormouse_sdk::http::{Body, Request, Response};
use dormouse_sdk::socket::{self, Message, Socket};
use dormouse_sdk::{Result, alarm, class, object, send, sql, storage};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Audit {
    /// The step count that is stored in a key.
    step_count: u64,
    /// The number of rows ever inserted, which equals the highest row id.
    row_count: u64,
    /// The step count when the alarm last fired.
    alarm_step_count: u64,
    has_alarm: bool,
    /// The number of sends received.
    received_count: u64,
    /// The number of received sends that were out of order.
    out_of_order_count: u64,
    integrity: String,
}

#[derive(Default)]
pub struct StepCounter;

/// Records each step in every kind of storage, for the crash tests.
#[class]
impl StepCounter {
    #[migrations]
    const SCHEMA: &[&str] = &["CREATE TABLE steps (id INTEGER PRIMARY KEY, padding BLOB)"];

    /// Writes a key, a row, the alarm and a send in one turn. Returns the object name and the new
    /// step count.
    pub fn run_step(&mut self) -> Result<(String, u64)> {
        let step_count = get_count("steps")? + 1;
        storage::put("steps", &step_count)?;
        sql::execute(
            "INSERT INTO steps VALUES (NULL, randomblob(?1 * 997 % 6000))",
            [step_count],
        )?;
        sql::execute("DELETE FROM steps WHERE id <= ? - 50", [step_count])?;
        if alarm::get().is_none() {
            alarm::set_in(Duration::from_millis(step_count % 20))?;
        }
        send::<Self>(format!("after {}", object::name())).receive(step_count)?;
        Ok((object::name(), step_count))
    }

    pub fn receive(&mut self, sequence_number: u64) -> Result<()> {
        let received_count = get_count("received")? + 1;
        let out_of_order_count =
            get_count("out_of_order")? + u64::from(sequence_number != received_count);
        storage::put("out_of_order", &out_of_order_count)?;
        storage::put("received", &received_count)
    }

    pub fn audit(&self) -> Result<Audit> {
        Ok(Audit {
            step_count: get_count("steps")?,
            row_count: sql::one("SELECT coalesce(max(id), 0) FROM steps", ())?,
            alarm_step_count: get_count("alarm_steps")?,
            has_alarm: alarm::get().is_some(),
            received_count: get_count("received")?,
            out_of_order_count: get_count("out_of_order")?,
            integrity: sql::one("PRAGMA integrity_check", ())?,
        })
    }

    #[alarm]
    fn handle_alarm(&mut self) -> Result<()> {
        storage::put("alarm_steps", &get_count("steps")?)
    }

    #[fetch]
    fn accept_socket(&mut self, request: Request<Body>) -> Result<Response<Body>> {
        let (_, response) = socket::upgrade(&request).accept()?;
        Ok(response)
    }

    #[socket_message]
    fn handle_message(&mut self, sender: Socket, _: Message) -> Result<()> {
        sender.send(Message::from_json(&self.run_step()?)?)
    }
}

fn get_count(key: &str) -> Result<u64> {
    Ok(storage::get(key)?.unwrap_or(0))
}
