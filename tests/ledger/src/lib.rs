//! Stores one of every kind of data. The first release builds this too, so it uses only that release's API.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use dormouse_sdk::http::{Body, Request, Response};
use dormouse_sdk::socket::{Message, Socket};
use dormouse_sdk::{
    Result, alarm, class, config, schedule, send, send_by_name, socket, sql, storage,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DELAY: Duration = Duration::from_hours(1);

#[derive(Serialize, Deserialize)]
struct Account {
    owner: String,
    serial: u128,
    rates: BTreeMap<u32, f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Contents {
    account: Option<String>,
    attachment: Option<String>,
    currency: String,
    entries: Vec<String>,
    alarm: Option<u128>,
    schedules: Vec<(String, u128)>,
}

#[derive(Default)]
pub struct Ledger;

#[class]
impl Ledger {
    #[migrations]
    const SCHEMA: &[&str] = &[
        "CREATE TABLE entries (id INTEGER PRIMARY KEY, note TEXT)",
        "CREATE INDEX entries_by_note ON entries (note)",
    ];

    /// Writes a small key, a large key, and enough rows for several pages.
    pub fn fill(&mut self, owner: String) -> Result<()> {
        let rates = BTreeMap::from([(1, 0.25), (2, f64::INFINITY)]);
        storage::put("attachment", &owner.repeat(2000))?;
        storage::put(
            "account",
            &Account {
                owner,
                serial: u128::MAX,
                rates,
            },
        )?;
        (0..300).try_for_each(|index| self.record(format!("entry {index:040}")).map(drop))
    }

    /// Returns the number of entries.
    pub fn record(&mut self, note: String) -> Result<u64> {
        if note.is_empty() {
            return Err("the note is empty".into());
        }
        sql::execute("INSERT INTO entries (note) VALUES (?)", [note])?;
        sql::one("SELECT count(*) FROM entries", ())
    }

    pub fn read(&self) -> Result<Contents> {
        let to_millis = |time: std::time::SystemTime| {
            time.duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_millis()
        };
        let account: Option<Account> = storage::get("account")?;
        let schedules = schedule::all().into_iter();
        Ok(Contents {
            account: account
                .map(|account| format!("{} {} {:?}", account.owner, account.serial, account.rates)),
            attachment: storage::get("attachment")?,
            currency: config::var("currency")?,
            entries: sql::all("SELECT note FROM entries ORDER BY id", ())?,
            alarm: alarm::get().map(to_millis),
            schedules: schedules
                .map(|(name, time)| (name, to_millis(time)))
                .collect(),
        })
    }

    /// Sets the alarm and a schedule of each kind. They are due in one hour, or in the hour after that.
    pub fn set_timers(&mut self) -> Result<()> {
        let due = std::time::SystemTime::now() + DELAY;
        let minute = due.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 60;
        let expression = format!("{} {} * * *", minute % 60, minute / 60 % 24);
        alarm::set_in(DELAY)?;
        schedule::at("at", due)?;
        schedule::after("after", DELAY)?;
        schedule::every("every", DELAY)?;
        schedule::cron("cron", &expression, "UTC")
    }

    pub fn set_failing_schedule(&mut self) -> Result<()> {
        schedule::after("failing", Duration::ZERO)
    }

    /// Leaves a failed send, a parked one, and one that waits behind that.
    pub fn send_to(&mut self, receiver: &str) -> Result<()> {
        send::<Self>(receiver).record(String::new())?;
        send_by_name("Ledger", receiver, "missing", ())?;
        send::<Self>(receiver).record("sent".into())
    }

    #[alarm]
    fn record_alarm(&mut self) -> Result<()> {
        self.record("alarm".into()).map(drop)
    }

    #[schedule]
    fn record_schedule(&mut self, run: schedule::Run) -> Result<()> {
        self.record(run.name.replace("failing", "")).map(drop)
    }

    #[fetch]
    fn accept_socket(&mut self, request: Request<Body>) -> Result<Response<Body>> {
        let (socket, response) = socket::upgrade(&request).tag("reader").accept()?;
        socket.attach(&"attached")?;
        Ok(response)
    }

    #[socket_message]
    fn echo_message(&mut self, sender: Socket, message: Message) -> Result<()> {
        sender.send(message)
    }
}
