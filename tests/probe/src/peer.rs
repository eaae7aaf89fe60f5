use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use dormouse_sdk::futures::channel::oneshot;
use dormouse_sdk::futures::future::{join, try_join_all};
use dormouse_sdk::futures::lock::Mutex;
use dormouse_sdk::http::{self, Body, Request};
use dormouse_sdk::{
    Handle, Result, call, call_by_name, class, config, exclusive, object, schedule, send,
    send_by_name, spawn, storage, timeout,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::probe::Probe;
use crate::{add, sleep};

#[derive(Default)]
pub struct Peer {
    waiter: Option<oneshot::Sender<String>>,
    lock: Rc<Mutex<()>>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Odd(u32);

impl std::fmt::Display for Odd {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is odd", self.0)
    }
}

type HalveResult = Result<u32, Odd>;

/// Exercises calls, sends, schedules, configuration and outbound HTTP.
#[class]
impl Peer {
    /// Appends `text` to the stored entries, and returns the entry count.
    pub fn append_entry(&mut self, text: &str) -> Result<i64> {
        let length = add(1)?;
        storage::put(&format!("entry/{length:08}"), text)?;
        Ok(length)
    }

    pub fn list_entries(&self) -> Result<Vec<String>> {
        storage::list()
            .prefix("entry/")
            .into_iter()
            .map(|entry| Ok(entry?.1))
            .collect()
    }

    /// Appends `text`, and then acts on the keywords in it: `sleep` sleeps for 1 s and appends it
    /// again, `panic` panics unless panics are disabled, and `fail` returns an error.
    pub async fn run_action(this: Handle<Self>, text: &str) -> Result<i64> {
        let length = this.with(|peer| peer.append_entry(text))?;
        if text.contains("sleep") {
            sleep(1000).await;
            this.with(|peer| peer.append_entry(text))?;
        }
        assert!(
            !text.contains("panic") || storage::get("panics_disabled")? == Some(true),
            "told to"
        );
        if text.contains("fail") {
            Err("told to".into())
        } else {
            Ok(length)
        }
    }

    pub fn disable_panics(&mut self) -> Result<()> {
        storage::put("panics_disabled", &true)
    }

    pub fn halve(&self, number: u32) -> Result<u32, Odd> {
        if number.is_multiple_of(2) {
            Ok(number / 2)
        } else {
            Err(Odd(number))
        }
    }

    pub fn halve_with_alias(&self, number: u32) -> HalveResult {
        self.halve(number)
    }

    /// Formats the results of both typed stubs for an even and an odd number.
    pub async fn format_halve_results(_: Handle<Self>) -> String {
        let other = call::<Self>("other");
        let direct = (other.halve(4).await, other.halve(5).await);
        let aliased = (
            other.halve_with_alias(4).await,
            other.halve_with_alias(5).await,
        );
        format!("{direct:?} {aliased:?}")
    }

    /// Returns the caller as observed before and after a sleep of `delay_ms`.
    pub async fn get_caller(_: Handle<Self>, delay_ms: u64) -> Vec<Value> {
        let describe =
            |caller: object::Caller| json!([caller.object(), caller.is_root(), caller.address()]);
        let before = describe(object::caller());
        sleep(delay_ms).await;
        vec![before, describe(object::caller())]
    }

    /// Calls a `Probe`, which calls back into this object.
    pub async fn call_with_callback(_: Handle<Self>) -> Result<i64> {
        Ok(call::<Probe>("there").append_to_caller().await?)
    }

    pub async fn append_many(_: Handle<Self>, name: &str, count: u32) -> Result<Vec<i64>> {
        add(1)?;
        let other = call::<Self>(name);
        let replies: Vec<_> = (0..count)
            .map(|index| other.append_entry(&index.to_string()))
            .collect();
        Ok(try_join_all(replies).await?)
    }

    /// Appends one entry for the reply to a call that started before an exclusive section, and one
    /// at the end of the section.
    pub async fn call_concurrently_with_section(this: Handle<Self>) {
        let append = move |text| _ = this.with(|peer| peer.append_entry(text));
        let reply = call::<Probe>("other").get();
        let reply_task = async {
            if reply.await.is_ok() {
                append("reply");
            }
        };
        let section = exclusive(async || {
            _ = call::<Probe>("other").get().await;
            sleep(100).await;
            append("section");
        });
        join(reply_task, section).await;
    }

    /// Calls `target`, given as class, name and method. Returns the result or a description of the
    /// error.
    pub async fn call(
        _: Handle<Self>,
        target: [String; 3],
        arguments: Value,
        timeout_ms: Option<u64>,
    ) -> Value {
        let [class, name, method] = &target;
        let call = call_by_name::<Value>(class, name, method, arguments);
        flatten_result(run_with_timeout(timeout_ms, call).await)
    }

    /// Makes another object call back `count` times in sequence.
    pub async fn run_callback_rounds(
        this: Handle<Self>,
        count: u32,
    ) -> Result<[u8; Self::RESULT_LENGTH]> {
        for _ in 0..count {
            let request = call::<Self>("other").notify_peer(object::name());
            join(Self::wait(this), request).await.1?;
        }
        Ok([])
    }

    const RESULT_LENGTH: usize = 0;

    pub fn notify_peer(&mut self, name: String) {
        drop(call::<Self>(name).notify(String::new()));
    }

    /// Makes `count` concurrent requests to `url`, and returns their statuses without reading the
    /// bodies.
    pub async fn fan_out(_: Handle<Self>, url: &str, count: u32) -> Result<Vec<u16>> {
        let post = |_| Ok(http::fetch(Request::post(url).body(())?));
        let responses = try_join_all((0..count).map(post).collect::<Result<Vec<_>>>()?).await?;
        Ok(responses
            .iter()
            .map(|response| response.status().as_u16())
            .collect())
    }

    pub async fn call_recursively(_: Handle<Self>) -> Result<()> {
        Ok(call::<Self>(object::name()).call_recursively().await?)
    }

    /// Makes `sends` in one transaction, which fails if `roll_back` is true.
    pub fn send(
        &mut self,
        sends: Vec<([String; 3], Value)>,
        roll_back: Option<bool>,
    ) -> Result<()> {
        storage::transaction(|| {
            for ([class, name, method], arguments) in &sends {
                send_by_name(class, name, method, arguments)?;
            }
            if roll_back == Some(true) {
                Err("undone".into())
            } else {
                Ok(())
            }
        })
    }

    pub fn send_then_delete_all(&mut self, name: &str) -> Result<()> {
        send::<Self>(name).append_entry("kept")?;
        storage::delete_all()
    }

    pub fn add_later(&mut self, delay_ms: u64) {
        spawn(async move {
            sleep(delay_ms).await;
            _ = add(1);
        });
    }

    pub async fn wait(this: Handle<Self>) -> Option<String> {
        let (sender, receiver) = oneshot::channel();
        this.with(|peer| peer.waiter = Some(sender));
        receiver.await.ok()
    }

    pub fn notify(&mut self, text: String) {
        if let Some(waiter) = self.waiter.take() {
            _ = waiter.send(text);
        }
    }

    pub async fn add_with_lock(this: Handle<Self>, delay_ms: u64) -> Result<i64> {
        let lock = this.with(|peer| peer.lock.clone());
        let _guard = lock.lock().await;
        let count = crate::get_count()? + 1;
        sleep(delay_ms).await;
        storage::put("count", &count)?;
        Ok(count)
    }

    /// `rule` is `{"after": ms}`, `{"every": ms}`, `{"cron": …, "zone": …}` or null to delete.
    pub fn set_schedule(&mut self, name: &str, rule: Value) -> Result<()> {
        let get_duration = |key: &str| rule[key].as_u64().map(Duration::from_millis);
        if let Some(delay) = get_duration("after") {
            schedule::after(name, delay)
        } else if let Some(interval) = get_duration("every") {
            schedule::every(name, interval)
        } else if let Some(expression) = rule["cron"].as_str()
            && let Some(zone) = rule["zone"].as_str()
        {
            schedule::cron(name, expression, zone)
        } else if schedule::delete(name) {
            Ok(())
        } else {
            Err(format!("no schedule is named {name:?}").into())
        }
    }

    pub fn list_schedules(&self) -> Vec<(String, u64)> {
        let to_unix_ms =
            |time: std::time::SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_millis();
        schedule::all()
            .into_iter()
            .map(|(name, time)| (name, to_unix_ms(time) as u64))
            .collect()
    }

    #[schedule]
    async fn handle_schedule(this: Handle<Self>, run: schedule::Run) -> Result<i64> {
        Self::run_action(this, &format!("{} #{}", run.name, run.attempt)).await
    }

    pub fn get_var(&self, name: &str) -> Result<Value> {
        config::var(name)
    }

    pub fn get_secret(&self, name: &str) -> Result<String> {
        Ok(config::secret(name)?.expose().into())
    }

    /// Writes the secret `KEY` to the log, and to an error or, with `should_panic`, a panic
    /// message.
    pub fn leak_secret(&self, should_panic: bool) -> Result<()> {
        let secret = self.get_secret("KEY")?;
        println!("printed {secret}");
        assert!(!should_panic, "{secret}");
        Err(secret.into())
    }

    /// Adds 1 to the stored counter, and POSTs `chunks` to `url`. Returns the status and body, or a
    /// description of the error.
    pub async fn post(
        _: Handle<Self>,
        url: &str,
        chunks: Vec<String>,
        timeout_ms: Option<u64>,
    ) -> Value {
        let body = match &chunks[..] {
            [chunk] => Body::from(chunk.as_str()),
            _ => Body::streamed(async |writer| {
                for chunk in chunks {
                    writer.write(chunk).await?;
                }
                Ok(())
            }),
        };
        let exchange = async {
            add(1)?;
            let response =
                http::fetch(Request::post(url).header("x-key", "private").body(body)?).await?;
            Ok(json!([
                response.status().as_u16(),
                response.into_body().text().await?
            ]))
        };
        flatten_result(run_with_timeout(timeout_ms, exchange).await)
    }
}

async fn run_with_timeout<T>(
    timeout_ms: Option<u64>,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    match timeout_ms {
        Some(timeout_ms) => timeout(Duration::from_millis(timeout_ms), future).await?,
        None => future.await,
    }
}

/// Returns the value in `result`, or a JSON description of its error.
fn flatten_result(result: Result<Value>) -> Value {
    result.unwrap_or_else(|error| {
        json!({
            "kind": error.kind(),
            "retryable": error.is_retryable(),
            "message": error.to_string(),
        })
    })
}
