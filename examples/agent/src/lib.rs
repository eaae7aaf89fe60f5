use dormouse_sdk::futures::future::{AbortHandle, abortable};
use dormouse_sdk::http::{self, Body, Request};
use dormouse_sdk::{Result, class, config, spawn, storage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, JsonSchema)]
pub struct Answer {
    text: String,
    status: Status,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Writing,
    Done,
    Stopped,
    Failed(String),
}

pub struct Agent {
    generation_task: Option<AbortHandle>,
}

/// Sends a prompt to a language model, and stores the answer as it streams in.
#[class]
impl Agent {
    /// Marks an answer that a restart interrupted as stopped, and keeps its partial text.
    #[constructor]
    fn new() -> Result<Self> {
        let mut agent = Self {
            generation_task: None,
        };
        agent.stop()?;
        Ok(agent)
    }

    /// Starts generating an answer to `prompt` in the background, replacing the previous answer.
    pub fn ask(&mut self, prompt: String) -> Result<()> {
        self.stop()?;
        storage::delete_all()?;
        storage::put("status", &Status::Writing)?;
        let (task, abort_handle) = abortable(async move {
            let status = match stream_answer(&prompt).await {
                Ok(()) => Status::Done,
                Err(error) => Status::Failed(error.to_string()),
            };
            storage::put("status", &status)
        });
        self.generation_task = Some(abort_handle);
        spawn(async { _ = task.await });
        Ok(())
    }

    /// Cancels the request to the model, and keeps the partial answer.
    pub fn stop(&mut self) -> Result<()> {
        if let Some(task) = self.generation_task.take() {
            task.abort();
        }
        if storage::get("status")? == Some(Status::Writing) {
            storage::put("status", &Status::Stopped)?;
        }
        Ok(())
    }

    pub fn answer(&self) -> Result<Answer> {
        let mut text = String::new();
        for entry in storage::list::<String>().prefix("part/") {
            let (_key, part) = entry?;
            text.push_str(&part);
        }
        Ok(Answer {
            text,
            status: storage::get("status")?.unwrap_or(Status::Done),
        })
    }
}

async fn stream_answer(prompt: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Part {
        response: String,
    }

    let url: String = config::var("url")?;
    let api_key = config::secret("API_KEY")?;
    let model: String = config::var("model")?;
    let payload = json!({ "model": model, "prompt": prompt });
    let request = Request::post(url)
        .header("authorization", format!("Bearer {}", api_key.expose()))
        .body(Body::from_json(&payload)?)?;
    let response = http::fetch(request).await?;
    if !response.status().is_success() {
        return Err(format!("the model request failed with status {}", response.status()).into());
    }
    let mut body = response.into_body();
    let mut part_index = 0;
    while let Some(line) = body.line().await? {
        let part: Part = serde_json::from_str(&line).map_err(dormouse_sdk::Error::new)?;
        storage::put(&format!("part/{part_index:010}"), &part.response)?;
        part_index += 1;
    }
    Ok(())
}
