//! The arguments that select one object.

use anyhow::Result;
use hyper::Method;
use serde::de::DeserializeOwned;

use super::admin_request::AdminRequest;
use super::client::Client;
use super::host_options::HostOptions;

#[derive(clap::Args)]
pub struct ObjectOptions {
    #[command(flatten)]
    pub host_options: HostOptions,

    /// The object's class
    pub class: String,

    /// The object's name
    #[arg(allow_negative_numbers = true)]
    pub name: String,
}

impl ObjectOptions {
    /// Returns a request to `/admin/objects/{class}/{name}/{action}`.
    pub fn create_request(&self, method: Method, action: &str) -> AdminRequest {
        AdminRequest::new(method, ["objects", &self.class, &self.name, action])
    }

    pub async fn request_json<T: DeserializeOwned>(&self, request: AdminRequest) -> Result<T> {
        self.run_with_client(async |client| client.request_json(request).await)
            .await
    }

    pub async fn run_with_client<T>(
        &self,
        operation: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        self.host_options
            .run_with_class(&self.class, operation)
            .await
    }
}
