//! Classes that stay busy during a partition handoff.

use std::time::Duration;

use dormouse_sdk::futures::channel::oneshot;
use dormouse_sdk::futures::future::{FutureExt, pending, try_join_all};
use dormouse_sdk::http::{self, Body, Request, Response};
use dormouse_sdk::{Handle, Result, call, class, object, send, sleep, spawn, storage};

#[derive(Default)]
pub struct MigratingObject {
    waiter: Option<oneshot::Sender<()>>,
}

#[class]
impl MigratingObject {
    pub fn add(&mut self, by: u64) -> Result<u64> {
        add(by)
    }

    pub async fn add_after(_: Handle<Self>, delay_ms: u64) -> Result<u64> {
        sleep(Duration::from_millis(delay_ms)).await;
        add(1)
    }

    pub async fn add_on_other(_: Handle<Self>, other_name: String, delay_ms: u64) -> Result<u64> {
        Ok(call::<Self>(other_name).add_after(delay_ms).await?)
    }

    /// Makes the object `other_name` call back into this object, which adds 1.
    pub async fn add_via_callback(_: Handle<Self>, other_name: String) -> Result<u64> {
        Ok(call::<Self>(other_name)
            .add_on_other(object::name(), 10)
            .await?)
    }

    pub fn send_add(&mut self, other_name: String) -> Result<u64> {
        send::<Self>(other_name).add(1)?;
        add(1)
    }

    /// Starts 12 operations on `other_name`, alternating between calls, requests and streamed
    /// requests. Returns the counts in their replies.
    pub async fn add_via_calls_and_requests(
        _: Handle<Self>,
        other_name: String,
    ) -> Result<Vec<u64>> {
        let forward = |body| {
            let response = http::forward::<Self>(&other_name, Request::new(body));
            async { response.await?.into_body().json().await }.boxed_local()
        };
        let start_operation = |index| match index % 3 {
            0 => call::<Self>(&other_name)
                .add(1)
                .map(|count| Result::Ok(count?))
                .boxed_local(),
            1 => forward(Body::default()),
            _ => forward(Body::streamed(async |writer| writer.write("text").await)),
        };
        try_join_all(Vec::from_iter((0..12).map(start_operation))).await
    }

    pub async fn wait(this: Handle<Self>) {
        let (sender, receiver) = oneshot::channel();
        this.with(|state| state.waiter = Some(sender));
        _ = receiver.await;
    }

    /// Calls each of `other_names` in rotation until `notify` is called.
    pub async fn call_until_notified(this: Handle<Self>, other_names: Vec<String>) -> Result<()> {
        this.with(|state| state.waiter = Some(oneshot::channel().0));
        for other_name in other_names.iter().cycle() {
            if !this.with(|state| state.is_waiting()) {
                break;
            }
            call::<Self>(other_name).add_after(100).await?;
        }
        Ok(())
    }

    pub fn is_waiting(&self) -> bool {
        self.waiter.is_some()
    }

    pub fn notify(&mut self) {
        self.waiter = None;
    }

    /// Adds 1. The last path segment selects the response, which is the count by default.
    #[fetch]
    async fn fetch(_: Handle<Self>, request: Request<Body>) -> Result<Response<Body>> {
        let count = add(1)?;
        let (head, mut body) = request.into_parts();
        let forbidden = Response::builder().status(403);
        match head.uri.path().rsplit('/').next().unwrap_or_default() {
            "echo" => Ok(Response::new(body)),
            "reject" => Ok(forbidden.body(Body::default())?),
            "reject-after-line" => {
                Ok(forbidden.body(body.line().await?.unwrap_or_default().into())?)
            }
            "headers" => {
                let mut response = Response::builder();
                for index in 0..150 {
                    response = response.header("x-n", index);
                }
                Ok(response.body(Body::streamed(async |writer| writer.write("text").await))?)
            }
            _ => {
                body.text().await?;
                Ok(Response::new(count.to_string().into()))
            }
        }
    }
}

#[derive(Default)]
pub struct UnresponsiveObject;

#[class]
impl UnresponsiveObject {
    pub fn add(&mut self, by: u64) -> Result<u64> {
        add(by)
    }

    pub async fn add_and_hang(_: Handle<Self>) -> Result<()> {
        add(1)?;
        pending().await
    }

    #[fetch]
    fn stream_events(&self, _: Request<Body>) -> Result<Response<Body>> {
        let (mut events, response) = http::events();
        spawn(async move {
            _ = events.send("first").await;
            events.closed().await;
        });
        Ok(response)
    }
}

#[derive(Default)]
pub struct Gateway;

#[class]
impl Gateway {
    /// Forwards `/gateway/NAME/…` to the `MigratingObject` named `NAME`.
    #[fetch]
    async fn fetch(_: Handle<Self>, request: Request<Body>) -> Result<Response<Body>> {
        let name = request
            .uri()
            .path()
            .split('/')
            .nth(2)
            .ok_or("the path has no object name")?
            .to_owned();
        http::forward::<MigratingObject>(name, request).await
    }
}

fn add(by: u64) -> Result<u64> {
    let count = storage::get("count")?.unwrap_or(0) + by;
    storage::put("count", &count)?;
    Ok(count)
}
