use std::time::Duration;

use dormouse_sdk::class;
use dormouse_sdk::http::{Body, Request, Response};
use dormouse_sdk::runtime::bindings::dormouse::class::{
    alarm, calls, config, http, object, schedules, sockets, sql, storage, tasks,
};
use fastrand::Rng;

const DICTIONARY: &[&str] = &[
    "",
    "a",
    "MisbehavingGuest",
    "StepCounter",
    "misbehave",
    "audit",
    "\0",
    "é🎩",
    "GET",
    "http://localhost/",
    "UTC",
    "* * * * *",
    ";",
    "?",
    "CREATE TABLE IF NOT EXISTS t (a PRIMARY KEY, b)",
    "INSERT INTO t VALUES (random(), ?) RETURNING *",
    "INSERT OR ROLLBACK INTO t VALUES (1, 1)",
    "SELECT * FROM t",
    "SELECT ?, ?",
    "DROP TABLE t",
    "DELETE FROM t",
    "COMMIT",
    "PRAGMA foreign_keys = 0",
    "/*",
    "'",
    "VALUES (1), (2), (3)",
];

/// The number of random import calls in one `misbehave` call.
const IMPORT_CALL_COUNT: usize = 40;

#[derive(Default)]
pub struct MisbehavingGuest;

/// Bypasses the SDK, and tries to exhaust host resources.
#[class]
impl MisbehavingGuest {
    /// Calls host imports with random arguments derived from `seed`.
    pub fn misbehave(&self, seed: u64) {
        let mut fuzzer = ImportFuzzer {
            random: Rng::with_seed(seed),
            ..ImportFuzzer::default()
        };
        for _ in 0..IMPORT_CALL_COUNT {
            fuzzer.call_random_import();
        }
    }

    /// Acquires `resource` in a loop until the host stops the turn.
    pub fn exhaust_resource(&self, resource: &str) {
        let megabyte = vec![b' '; 1 << 20];
        loop {
            match resource {
                "timers" => _ = tasks::start_timer(u64::MAX, 0),
                "sections" => _ = tasks::enter_exclusive(),
                "bodies" => std::mem::forget(http::pipe()),
                "calls" => _ = calls::call("MisbehavingGuest", "b", "nothing", &megabyte, 0),
                "sends" => calls::send("MisbehavingGuest", "b", "nothing", &megabyte).unwrap(),
                "writes" => storage::put(&[(object::unique_name(), megabyte.clone())]).unwrap(),
                "lists" => std::mem::forget(
                    storage::Cursor::open(&ImportFuzzer::default().generate_selection()).unwrap(),
                ),
                "queries" => std::mem::forget(sql::run("VALUES (1), (2), (3)", &[], 1).unwrap()),
                "transactions" => storage::begin().unwrap(),
                _ => std::thread::sleep(Duration::from_hours(1)),
            }
        }
    }

    pub fn flood_log(&self, line_count: u32) {
        for index in 0..line_count {
            println!("line {index}");
        }
    }

    #[alarm]
    fn handle_alarm(&self) {}

    #[schedule]
    fn handle_schedule(&self) {}

    #[fetch]
    fn echo_body(&self, request: Request<Body>) -> Response<Body> {
        Response::new(request.into_body())
    }
}

struct ImportFuzzer {
    random: Rng,
    lists: Vec<storage::Cursor>,
    queries: Vec<sql::Cursor>,
    readers: Vec<http::Reader>,
    writers: Vec<http::Writer>,
}

impl Default for ImportFuzzer {
    fn default() -> Self {
        Self {
            random: Rng::with_seed(0),
            lists: Vec::new(),
            queries: Vec::new(),
            readers: Vec::new(),
            writers: Vec::new(),
        }
    }
}

impl ImportFuzzer {
    fn call_random_import(&mut self) {
        let text = self.generate_text();
        let other = self.generate_text();
        let bytes = self.generate_bytes();
        let number = self.generate_number();
        match self.random.u8(..34) {
            0 => _ = storage::get_many(&[text, other]),
            1 | 2 => _ = storage::put(&[(text, bytes)]),
            3 => _ = storage::delete(&[text, other]),
            4 => storage::delete_all(),
            5 => {
                let selection = self.generate_selection();
                self.lists.extend(storage::Cursor::open(&selection));
            }
            6 => {
                if let Some(list) = self.lists.first() {
                    _ = list.next(self.random.u32(..4), self.random.u32(..) >> 28);
                }
            }
            7 if storage::begin().is_ok() => {
                for _ in 0..3 {
                    self.call_random_import();
                }
                if self.random.bool() {
                    storage::commit()
                } else {
                    storage::rollback()
                }
            }
            8..=13 => {
                if let Ok(result) = sql::run(&text, &bytes, number as u32) {
                    self.queries.extend(result.rest);
                }
            }
            14 => {
                if let Some(query) = self.queries.first() {
                    _ = query.next(number as u32);
                }
            }
            15 => {
                self.queries.pop();
                self.lists.pop();
                self.readers.pop();
                sql::size();
            }
            16 => {
                _ = alarm::set(if self.random.bool() {
                    alarm::When::At(number)
                } else {
                    alarm::When::After(number)
                })
            }
            17 => _ = schedules::set(&text, &schedules::Rule::Every(number)),
            18 => _ = schedules::set("cron", &schedules::Rule::Cron((text, other))),
            19 => {
                schedules::delete(&text);
                schedules::all();
                alarm::get();
            }
            20 => {
                _ = config::var(&text);
                _ = config::secret(&other);
            }
            21 => _ = calls::call(&text, &other, &self.generate_text(), &bytes, number),
            22 => _ = calls::send(&text, &other, &self.generate_text(), &bytes),
            23 => tasks::cancel(
                tasks::start_timer(number, self.generate_number())
                    .wrapping_sub(self.random.u64(..3)),
            ),
            24 => tasks::leave_exclusive(tasks::enter_exclusive()),
            25 => {
                let (writer, reader) = http::pipe();
                self.writers.push(writer);
                self.readers.push(reader);
            }
            26 => {
                if let Some(writer) = self.writers.last() {
                    _ = writer.write(&bytes, number);
                    _ = writer.closed(number);
                }
            }
            27 => {
                if let Some(reader) = self.readers.last() {
                    _ = reader.read(number);
                }
            }
            28 => {
                if let Some(writer) = self.writers.pop() {
                    http::Writer::finish(writer);
                }
            }
            29 => _ = http::fetch(self.generate_request(), number),
            30 => _ = http::forward(&text, &other, self.generate_request(), None, number),
            31 => {
                let _tagged = sockets::tagged(Some(&text));
                _ = sockets::broadcast(&sockets::Message::Binary(bytes), None, Some(number));
            }
            // Most of these calls trap, so they get a low probability.
            32 => match self.random.u8(..12) {
                0 => tasks::reply(number, &tasks::Outcome::Returned(bytes)),
                1 => http::respond(
                    number,
                    http::Response {
                        status: number as u16,
                        headers: vec![(text, bytes)],
                        body: self.generate_body(),
                    },
                ),
                2 => storage::commit(),
                3 => _ = storage::begin(),
                4 => tasks::leave_exclusive(number),
                _ => object::log(object::Level::Trace, &text),
            },
            _ => _ = storage::get(&text),
        }
    }

    fn generate_text(&mut self) -> String {
        let word = DICTIONARY[self.random.usize(..DICTIONARY.len())];
        let other = DICTIONARY[self.random.usize(..DICTIONARY.len())];
        match self.random.u8(..10) {
            0 => word.repeat(3000),
            1 => format!("{word}{other}"),
            2 => format!("{word}; {other}"),
            _ => word.into(),
        }
    }

    fn generate_bytes(&mut self) -> Vec<u8> {
        let length = [0, 0, 0, 1, 1, 2, 9, 5000][self.random.usize(..8)];
        (0..length)
            .map(|_| [0, 0, 1, 2, 3, 4, 0xFF][self.random.usize(..7)])
            .collect()
    }

    fn generate_number(&mut self) -> u64 {
        [
            0,
            0,
            0,
            1,
            2,
            3,
            200,
            u32::MAX.into(),
            i64::MAX as u64,
            u64::MAX,
        ][self.random.usize(..10)]
    }

    fn generate_selection(&mut self) -> storage::Selection {
        let [start, start_after, end] =
            [(); 3].map(|()| (self.random.u8(..3) == 0).then(|| self.generate_text()));
        storage::Selection {
            prefix: String::new(),
            start,
            start_after,
            end,
            reverse: self.random.bool(),
            limit: Some(self.generate_number()),
        }
    }

    fn generate_request(&mut self) -> http::Request {
        let is_valid = self.random.u8(..4) > 0;
        if is_valid {
            return http::Request {
                method: "POST".into(),
                url: "http://localhost/".into(),
                headers: Vec::new(),
                body: self.generate_body(),
            };
        }
        http::Request {
            method: self.generate_text(),
            url: self.generate_text(),
            headers: vec![(self.generate_text(), self.generate_bytes())],
            body: self.generate_body(),
        }
    }

    fn generate_body(&mut self) -> http::Body {
        self.readers.pop().map_or_else(
            || http::Body::Whole(self.generate_bytes()),
            http::Body::Streamed,
        )
    }
}
