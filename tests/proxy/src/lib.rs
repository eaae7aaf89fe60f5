//! Classes that forward and transform HTTP messages. `tests/proxy-ts` is the TypeScript port.
//!
//! The last segment of the request path selects the action, and the `x-parameter` header is its
//! parameter.

use dormouse_sdk::http::{self, Body, Request, Response};
use dormouse_sdk::socket::{self, Close, Message, Socket};
use dormouse_sdk::{Handle, Result, class, storage};

pub struct Proxy {
    call_count: u32,
}

#[class]
impl Proxy {
    #[constructor]
    fn new() -> Result<Self> {
        if let Some(greeting) = storage::get::<String>("greeting")? {
            socket::all().send(greeting)?;
        }
        if storage::get("fail")? == Some(true) {
            return Err("a private detail".into());
        }
        Ok(Self { call_count: 0 })
    }

    /// Increments and returns an in-memory counter, so that a test can detect a reset.
    pub fn count_calls(&mut self) -> u32 {
        self.call_count += 1;
        self.call_count
    }

    /// Holds `count` handles to the object's only socket at the same time.
    pub fn hold_handles(&self, count: usize) -> usize {
        (0..count)
            .flat_map(|_| socket::all())
            .collect::<Vec<_>>()
            .len()
    }

    #[fetch]
    async fn fetch(_: Handle<Self>, request: Request<Body>) -> Result<Response<Body>> {
        respond(request).await
    }

    #[socket_message]
    fn reply_with_tags(&mut self, sender: Socket, _: Message) -> Result<()> {
        sender.send(sender.tags().join(" "))
    }

    #[socket_close]
    fn record_close(&mut self, _: Socket, close: Close) -> Result<()> {
        storage::put("close", &(close.code, close.reason))
    }
}

#[derive(Default)]
pub struct Gateway;

#[class]
impl Gateway {
    #[fetch]
    async fn fetch(_: Handle<Self>, request: Request<Body>) -> Result<Response<Body>> {
        respond(request).await
    }
}

async fn respond(mut request: Request<Body>) -> Result<Response<Body>> {
    let parameter = request
        .headers()
        .get("x-parameter")
        .and_then(|value| value.to_str().ok());
    let parameter = parameter.unwrap_or_default().to_owned();
    let action = request
        .uri()
        .path()
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_owned();
    match &*action {
        "pass" => {
            *request.uri_mut() = parameter.parse().map_err(convert_error)?;
            http::fetch(request).await
        }
        "double-upload" => {
            *request.uri_mut() = parameter.parse().map_err(convert_error)?;
            http::fetch(request.map(double_chunks)).await
        }
        "head" => http::fetch(Request::head(parameter).body(())?).await,
        "rewrap" => http::get(&parameter).await,
        "double" => Ok(http::get(&parameter).await?.map(double_chunks)),
        "body-only" => Ok(Response::new(http::get(&parameter).await?.into_body())),
        "text" => {
            let text = http::get(&parameter).await?.into_body().text().await;
            Ok(Response::new(
                text.unwrap_or_else(|error| error.to_string()).into(),
            ))
        }
        "encode" => Ok(Response::builder()
            .header("content-encoding", parameter)
            .body(request.into_body())?),
        "stub" => {
            let mut forwarded = Request::new(Body::default());
            for index in 0..parameter.parse().unwrap_or(0) {
                forwarded.headers_mut().append("x-item", u32::into(index));
            }
            let result = http::forward::<Proxy>("other", forwarded).await;
            Ok(Response::new(
                result
                    .map_or_else(|error| error.to_string(), |_| "ok".into())
                    .into(),
            ))
        }
        "socket" => {
            let mut upgrade = socket::upgrade(&request);
            for tag in parameter.split_whitespace() {
                upgrade = upgrade.tag(tag);
            }
            let (_, response) = upgrade.accept()?;
            Ok(response)
        }
        "fail" => Err("a private detail".into()),
        _ => {
            let get_length = |name| request.headers().get(name).map_or(0, |value| value.len());
            let lengths = format!(
                "cookie {} upgrade {}",
                get_length("cookie"),
                get_length("upgrade")
            );
            Ok(Response::builder()
                .header("etag", "\"1\"")
                .header("x-app", "yes")
                .body(lengths.into())?)
        }
    }
}

fn double_chunks(mut body: Body) -> Body {
    Body::streamed(async move |writer| {
        while let Some(chunk) = body.chunk().await? {
            writer
                .write(chunk.iter().flat_map(|byte| [*byte; 2]).collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    })
}

fn convert_error(error: impl std::error::Error) -> dormouse_sdk::Error {
    error.to_string().into()
}
