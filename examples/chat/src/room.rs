use std::collections::BTreeSet;
use std::time::Duration;

use dormouse_sdk::http::{Body, Request, Response};
use dormouse_sdk::socket::{self, Message, Socket};
use dormouse_sdk::{Handle, Result, alarm, class, sql, storage};
use serde::{Deserialize, Serialize};

use crate::limiter;

const LIFETIME: Duration = Duration::from_hours(30 * 24);
const MAX_HISTORY_LENGTH: u32 = 200;
const MAX_TEXT_LENGTH: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Line {
    user: String,
    text: String,
    /// Seconds since the Unix epoch.
    time: u64,
}

/// A WebSocket message from the room to the browser.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum RoomEvent {
    History(Vec<Line>),
    Line(Line),
    Present(BTreeSet<String>),
    Refused(&'static str),
}

#[derive(Default)]
pub struct ChatRoom;

/// A room that is deleted 30 days after the last join or message.
#[class]
impl ChatRoom {
    #[migrations]
    const SCHEMA: &[&str] =
        &["CREATE TABLE lines (id INTEGER PRIMARY KEY, user TEXT, text TEXT, time INTEGER)"];

    /// Adds a member and returns all members of the room.
    pub fn join(&mut self, user: String) -> Result<Vec<String>> {
        let mut members: Vec<String> = storage::get("members")?.unwrap_or_default();
        if !members.contains(&user) {
            members.push(user);
            storage::put("members", &members)?;
            alarm::set_in(LIFETIME)?;
        }
        Ok(members)
    }

    /// Accepts a WebSocket. This writes nothing, so connecting does not create a stored room.
    #[fetch]
    fn accept_socket(&mut self, request: Request<Body>) -> Result<Response<Body>> {
        let user = request
            .headers()
            .get("x-user")
            .ok_or("the `x-user` header is missing")?;
        let (socket, response) = socket::upgrade(&request).accept()?;
        socket.attach(&String::from_utf8_lossy(user.as_bytes()))?;
        let history = sql::all("SELECT * FROM lines ORDER BY id", ())?;
        socket.send(Message::from_json(&RoomEvent::History(history))?)?;
        self.broadcast_presence()?;
        Ok(response)
    }

    #[socket_message]
    async fn handle_message(_: Handle<Self>, sender: Socket, message: Message) -> Result<()> {
        let reject = |reason| sender.send(Message::from_json(&RoomEvent::Refused(reason))?);
        if !limiter::check_rate_limit(&sender.caller()).await? {
            return reject("That was too fast. Wait a moment, and send it again.");
        }
        let text: String = match message.json::<String>() {
            Ok(text) if text.chars().count() <= MAX_TEXT_LENGTH => text,
            _ => return reject("A message is text of up to 2,000 characters."),
        };
        let insert = "INSERT INTO lines VALUES (NULL, ?, ?, unixepoch()) RETURNING *";
        let line = sql::one(insert, (sender.attachment::<String>()?, text))?;
        sql::execute(
            "DELETE FROM lines WHERE id <= last_insert_rowid() - ?",
            [MAX_HISTORY_LENGTH],
        )?;
        alarm::set_in(LIFETIME)?;
        socket::all().send(Message::from_json(&RoomEvent::Line(line))?)
    }

    /// Derives presence from the open sockets, so it stays correct after hibernation or a crash.
    #[socket_close]
    fn broadcast_presence(&mut self) -> Result<()> {
        let users = socket::all()
            .into_iter()
            .filter_map(|socket| socket.attachment().transpose())
            .collect::<Result<_>>()?;
        socket::all().send(Message::from_json(&RoomEvent::Present(users))?)
    }

    #[alarm]
    fn expire(&mut self) -> Result<()> {
        storage::delete_all()
    }
}
