//! The `dormouse` binary serving `tests/proxy` or its TypeScript port.

use super::{Dormouse, Server};

pub const PROXY: &str = "tests/proxy";
pub const PROXY_TS: &str = "tests/proxy-ts";
pub const SIGNING_KEY: &str = "a secret of thirty-two bytes....";

pub struct ProxyHost {
    pub server: Server,
    pub dormouse: Dormouse,
}

impl ProxyHost {
    pub fn start(app: &str) -> Self {
        let dormouse = Dormouse::new();
        dormouse.write_file("data/secrets/proxy/SIGNING", SIGNING_KEY);
        Self {
            server: dormouse.serve(app),
            dormouse,
        }
    }

    /// Creates a request for `action` on `Proxy/a`. The client follows no redirects and decodes no
    /// bodies.
    pub fn create_request(
        &self,
        method: &str,
        action: &str,
        parameter: &str,
    ) -> reqwest::RequestBuilder {
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        let client = client
            .http1_max_headers(2000)
            .timeout(super::WAIT_TIMEOUT)
            .build()
            .unwrap();
        let url = format!("{}/fetch/Proxy/a/{action}", self.server.url);
        client
            .request(method.parse().unwrap(), url)
            .header("x-parameter", parameter)
    }
}

/// Generates a Rust test and a TypeScript test for each async function, which takes a
/// [`ProxyHost`].
macro_rules! test_in_both_languages {
    ($($function:ident),+ $(,)?) => {$(
        mod $function {
            use crate::harness::{PROXY, PROXY_TS, ProxyHost};

            #[tokio::test]
            async fn in_rust() {
                super::$function(ProxyHost::start(PROXY)).await;
            }

            #[tokio::test]
            #[ignore = "needs Node"]
            async fn in_typescript() {
                super::$function(ProxyHost::start(PROXY_TS)).await;
            }
        }
    )+};
}

pub(crate) use test_in_both_languages;
