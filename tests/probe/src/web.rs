use std::time::Duration;

use dormouse_sdk::http::{self, Body, Request, Response};
use dormouse_sdk::socket::{self, Close, Message, Socket};
use dormouse_sdk::{Handle, Result, call, class, log, object, spawn, storage};
use serde_json::{Value, json};

use crate::probe::Probe;
use crate::{add, sleep};

/// The backlog in bytes above which `flood` waits.
const MAX_BACKLOG: u64 = 4 << 20;

#[derive(Default)]
pub struct Web;

/// Exercises HTTP requests, WebSockets and access control.
#[class]
impl Web {
    pub fn get_caller_public(&self) -> Value {
        describe_caller()
    }

    pub fn get_caller_with_token(&self) -> Value {
        describe_caller()
    }

    /// Returns the close code and attachment of each closed socket.
    pub fn list_closes(&self) -> Result<Vec<(u16, Option<String>)>> {
        Ok(storage::get("closes")?.unwrap_or_default())
    }

    pub fn count_sockets(&self) -> usize {
        socket::all().into_iter().count()
    }

    /// Broadcasts `count` numbered messages at the rate that the sockets tagged `fast` read them.
    pub async fn flood(_: Handle<Self>, count: u8, message_size: usize) -> Result<()> {
        for number in 0..count {
            while socket::tagged("fast")
                .into_iter()
                .any(|socket| socket.backlog() > MAX_BACKLOG)
            {
                dormouse_sdk::sleep(Duration::from_millis(1)).await;
            }
            socket::all().send(vec![number; message_size])?;
            sleep(0).await;
        }
        Ok(())
    }

    #[fetch]
    async fn fetch(_: Handle<Self>, request: Request<Body>) -> Result<Response<Body>> {
        match request.uri().path().rsplit('/').next().unwrap_or_default() {
            "echo" => Ok(Response::new(request.into_body())),
            "uppercase" => {
                let mut lines = request.into_body();
                Ok(Response::new(Body::streamed(async move |writer| {
                    while let Some(line) = lines.line().await? {
                        add(1)?;
                        writer.write(line.to_uppercase() + "\n").await?;
                    }
                    Ok(())
                })))
            }
            "events" => {
                let (mut events, response) = http::events();
                spawn(async move {
                    _ = events.send("one\r\n\nevent: two").await;
                    events.closed().await;
                    _ = add(1);
                });
                Ok(response)
            }
            "panic" => panic!("a detail"),
            "large" => Ok(Response::new(vec![b'x'; 1 << 20].into())),
            "truncated" => Ok(Response::new(Body::streamed(async |writer| {
                writer.write("half").await?;
                Err("truncated".into())
            }))),
            path @ ("socket" | "accept-then-fail") => {
                let mut upgrade = socket::upgrade(&request).protocol("two").protocol("one");
                if let Some(query) = request.uri().query() {
                    for tag in query.split('&') {
                        upgrade = upgrade.tag(tag);
                    }
                }
                let (_, response) = upgrade.accept()?;
                if path == "accept-then-fail" {
                    Err("failed after accepting the socket".into())
                } else {
                    Ok(response)
                }
            }
            _ => {
                let get_header = |name| {
                    request
                        .headers()
                        .get(name)
                        .and_then(|value| value.to_str().ok())
                };
                let echoed_request = json!([
                    request.uri().to_string(),
                    get_header("authorization"),
                    get_header("cookie"),
                    describe_caller()
                ]);
                Ok(Response::builder()
                    .status(201)
                    .body(Body::from_json(&echoed_request)?)?)
            }
        }
    }

    /// Echoes a binary message, and runs a text message as a command.
    #[socket_message]
    fn handle_message(&mut self, sender: Socket, message: Message) -> Result<()> {
        let Message::Text(text) = &message else {
            return sender.send(message);
        };
        match text.split_once(' ').unwrap_or((text, "")) {
            ("others", text) => socket::all().except(&sender).send(text),
            ("to", tag) => socket::tagged(tag).send(tag),
            ("attach", text) => sender
                .attach(text)
                .or_else(|error| sender.send(error.to_string())),
            ("describe", _) => sender.send(
                json!([
                    sender.tags(),
                    sender.attachment::<String>()?,
                    describe_caller()
                ])
                .to_string(),
            ),
            ("add", _) => sender.send(add(1)?.to_string()),
            ("close", reason) => {
                sender.send("last")?;
                sender.close(4000, reason)
            }
            ("panic", _) => {
                sender.send("never")?;
                panic!("told to")
            }
            _ => Err("unknown command".into()),
        }
    }

    #[socket_close]
    fn handle_close(&mut self, socket: Socket, close: Close) -> Result<()> {
        log::info!("a socket closed with {}", close.code);
        let mut closes = self.list_closes()?;
        closes.push((close.code, socket.attachment()?));
        storage::put("closes", &closes)
    }
}

#[derive(Default)]
pub struct Gateway;

/// A stateless handler that forwards to the `Web` object named by the `tenant` cookie.
#[class]
impl Gateway {
    #[fetch]
    async fn fetch(_: Handle<Self>, request: Request<Body>) -> Result<Response<Body>> {
        let cookie = request
            .headers()
            .get("cookie")
            .and_then(|cookie| cookie.to_str().ok());
        let tenant = cookie.and_then(|cookie| cookie.strip_prefix("tenant="));
        match (request.uri().path(), tenant) {
            ("/gateway/add", _) => Ok(Response::new(
                call::<Probe>("a").add(1).await?.to_string().into(),
            )),
            ("/gateway/store", _) => add(1).map(|_| Response::default()),
            (_, Some(tenant)) => http::forward::<Web>(tenant.to_owned(), request).await,
            (_, None) => Ok(Response::builder().status(403).body("no cookie".into())?),
        }
    }
}

fn describe_caller() -> Value {
    let caller = object::caller();
    json!({"root": caller.is_root(), "sub": caller.claim::<Value>("sub"), "address": caller.address()})
}
