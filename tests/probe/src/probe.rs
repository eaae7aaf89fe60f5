use std::hint::black_box;
use std::time::Duration;

use dormouse_sdk::http::{Body, Request, Response};
use dormouse_sdk::socket::{self, Message, Socket};
use dormouse_sdk::{
    Handle, Result, alarm, call, class, exclusive, log, object, send, sql, storage,
};
use futures::future::{join, select};

use crate::peer::Peer;
use crate::{add, get_count, sleep};

const CREATE_NOTES_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, body TEXT)";

#[derive(Default)]
pub struct Probe {
    call_count: u64,
    trace: Vec<String>,
}

/// Exercises turns, gates and faults.
#[class]
impl Probe {
    /// Reads the stored counter.
    pub fn get(&self) -> Result<i64> {
        get_count()
    }

    /// Adds to the stored counter.
    pub fn add(&mut self, by: i64) -> Result<i64> {
        add(by)
    }

    /// Increments and returns an in-memory counter, which restarts with each new instance.
    pub fn calls(&mut self) -> u64 {
        self.call_count += 1;
        self.call_count
    }

    /// Sets the alarm for `delay_ms` from now. The handler adds 1 to the stored counter.
    pub fn add_in(&mut self, delay_ms: u64) -> Result<()> {
        alarm::set_in(Duration::from_millis(delay_ms))
    }

    #[alarm]
    fn handle_alarm(&mut self) -> Result<i64> {
        log::info!("the alarm rang");
        add(1)
    }

    #[fetch]
    fn accept_socket(&mut self, request: Request<Body>) -> Result<Response<Body>> {
        let (_, response) = socket::upgrade(&request).accept()?;
        Ok(response)
    }

    #[socket_message]
    fn broadcast_message(&mut self, _: Socket, message: Message) -> Result<()> {
        socket::all().send(message)
    }

    pub fn sockets(&self) -> usize {
        socket::all().into_iter().count()
    }

    /// Returns the stored counter of the probe `name`.
    pub async fn relay(_: Handle<Self>, name: String) -> Result<i64> {
        Ok(call::<Self>(name).get().await?)
    }

    /// Adds 1 to the stored counter, and sends `add(1)` to the probe `name`.
    pub fn send_add(&mut self, name: String) -> Result<i64> {
        send::<Self>(name).add(1)?;
        add(1)
    }

    pub async fn append_to_caller(_: Handle<Self>) -> Result<i64> {
        let caller = object::caller();
        let (_, caller_name) = caller.object().ok_or("the caller is not an object")?;
        Ok(call::<Peer>(caller_name).append_entry("back").await?)
    }

    /// Sets the alarm for `time_ms`, in Unix milliseconds.
    pub fn add_at(&mut self, time_ms: u64) -> Result<()> {
        alarm::set_at(std::time::UNIX_EPOCH + Duration::from_millis(time_ms))
    }

    /// Inserts a note, creating the table on first use, and returns its id.
    pub fn insert(&mut self, body: &str) -> Result<i64> {
        let insert_note = || sql::one("INSERT INTO notes (body) VALUES (?) RETURNING id", [body]);
        if let Ok(id) = insert_note() {
            return Ok(id);
        }
        sql::execute(CREATE_NOTES_TABLE, ())?;
        insert_note()
    }

    pub fn notes(&self) -> Result<u64> {
        sql::one("SELECT count(*) FROM notes", ())
    }

    /// Runs the SQL in `text`, and returns its rows.
    pub fn sql(&mut self, text: &str) -> Result<Vec<Vec<sql::Value>>> {
        sql::all(text, ())
    }

    /// Inserts `note_count` notes of `body_length` bytes, with one statement per note.
    pub fn insert_many(&mut self, note_count: u64, body_length: usize) -> Result<()> {
        sql::execute(CREATE_NOTES_TABLE, ())?;
        let body = self.create_text(body_length);
        for _ in 0..note_count {
            sql::execute("INSERT INTO notes (body) VALUES (?)", [&body])?;
        }
        Ok(())
    }

    /// Reads every note, and returns the total length of their bodies.
    pub fn scan(&self) -> Result<u64> {
        let notes = sql::query::<(i64, String)>("SELECT id, body FROM notes", ())?;
        notes.map(|note| Ok(note?.1.len() as u64)).sum()
    }

    pub fn add_then_panic(&mut self) -> Result<()> {
        add(1)?;
        panic!("boom");
    }

    pub fn add_then_fail(&mut self) -> Result<()> {
        add(1)?;
        Err("refused".into())
    }

    pub fn spin(&self) {
        loop {
            black_box(());
        }
    }

    pub fn allocate(&self, size_mib: usize) -> usize {
        black_box(Vec::<u8>::with_capacity(size_mib << 20)).capacity() >> 20
    }

    /// Busy-waits for `microseconds`.
    pub fn work(&self, microseconds: u64) {
        let end = std::time::Instant::now() + Duration::from_micros(microseconds);
        while std::time::Instant::now() < end {}
    }

    pub fn recurse(&self, depth: u64) -> u64 {
        black_box(if depth == 0 {
            0
        } else {
            black_box(self.recurse(depth - 1)) + 1
        })
    }

    pub fn create_text(&self, length: usize) -> String {
        "x".repeat(length)
    }

    pub async fn racy_add(_: Handle<Self>, delay_ms: u64) -> Result<i64> {
        let count = get_count()? + 1;
        sleep(delay_ms).await;
        storage::put("count", &count)?;
        Ok(count)
    }

    pub async fn exclusive_add(this: Handle<Self>, delay_ms: u64) -> Result<i64> {
        exclusive(async || Self::racy_add(this, delay_ms).await).await
    }

    /// Logs a line before `racy_add`, so that a test can wait until the call is in flight.
    pub async fn log_then_add(this: Handle<Self>, delay_ms: u64) -> Result<i64> {
        log::info!("adding");
        Self::racy_add(this, delay_ms).await
    }

    /// Adds 1 in each of two turns, and panics in the second.
    pub async fn add_sleep_panic(this: Handle<Self>, delay_ms: u64) -> Result<()> {
        add(1)?;
        sleep(delay_ms).await;
        this.with(Self::add_then_panic)
    }

    /// Appends `label` to the in-memory trace, and returns the trace.
    pub fn push_trace(&mut self, label: &str) -> &[String] {
        self.trace.push(label.to_owned());
        &self.trace
    }

    pub async fn push_trace_after(this: Handle<Self>, delay_ms: u64, label: &str) {
        sleep(delay_ms).await;
        this.with(|probe| _ = probe.push_trace(label));
    }

    /// Appends to the trace before and after reading `key`.
    pub fn read_with_trace(&mut self, key: &str) -> Result<()> {
        self.push_trace("read");
        storage::get::<String>(key)?;
        self.push_trace("done");
        Ok(())
    }

    /// Stores a value so large that the host no longer preloads the keys on wake.
    pub fn write_padding(&mut self) -> Result<()> {
        storage::put("padding", &self.create_text(100_000))
    }

    /// Traces the end of an exclusive section and of a shorter, concurrent sleep outside the
    /// section.
    pub async fn run_section_with_concurrent_sleep(this: Handle<Self>) {
        let section = exclusive(async || Self::push_trace_after(this, 100, "section").await);
        join(section, Self::push_trace_after(this, 10, "beside")).await;
    }

    /// Traces the end of a sleep in an outer section and in each of two inner sections.
    pub async fn run_nested_sections(this: Handle<Self>) {
        let run_inner_section =
            |label| exclusive(async move || Self::push_trace_after(this, 100, label).await);
        exclusive(async || {
            let outer_sleep = Self::push_trace_after(this, 10, "outer");
            let inner_sections = join(run_inner_section("first"), run_inner_section("second"));
            join(outer_sleep, inner_sections).await
        })
        .await;
    }

    /// Drops an exclusive section while its one-hour sleep is pending.
    pub async fn cancel_section(_: Handle<Self>) {
        let short_sleep = sleep(0);
        let long_section = Box::pin(exclusive(async || sleep(3_600_000).await));
        short_sleep.await;
        select(long_section, std::future::ready(())).await;
    }

    pub fn get_identity(&self) -> (String, String) {
        (object::class(), object::name())
    }

    pub fn generate_unique_name(&self) -> String {
        object::unique_name()
    }

    pub fn log_text(&self, text: &str) {
        log::warn!("logged {text}");
        log::debug!("detail");
        println!("printed {}", text.len());
        eprintln!("complained {}", text.len());
    }

    /// Returns the host resources that the sandbox fails to deny.
    pub fn list_accessible_resources(&self) -> Vec<&'static str> {
        let mut resources = Vec::new();
        if std::env::vars().next().is_some() {
            resources.push("environment");
        }
        if std::fs::read_dir("/").is_ok() || std::fs::read_dir(".").is_ok() {
            resources.push("files");
        }
        if std::net::TcpListener::bind("127.0.0.1:0").is_ok() {
            resources.push("sockets");
        }
        resources
    }
}
