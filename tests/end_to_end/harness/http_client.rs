//! Loopback clients for raw HTTP/1.1 and for WebSockets.

use dormouse::{Server, ServerOptions};
use futures::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::{ROOT_TOKEN, RawConnection, TestHost, WAIT_TIMEOUT};

pub const ROOT_AUTHORIZATION: &str = "authorization: Bearer a-token-for-tests";

/// A client of the server at `address`.
pub struct HttpClient {
    pub address: String,
    /// Keeps an embedded server running. `None` for a server in another process.
    embedded_server: Option<Server>,
}

pub struct HttpResponse {
    pub status: u16,
    /// The status line and headers, in lower case.
    pub head: String,
    pub body: String,
}

pub struct WebSocketClient {
    pub stream: WebSocketStream<TcpStream>,
    /// The subprotocol that the server selected.
    pub protocol: Option<String>,
}

impl TestHost {
    pub async fn start_server(&self) -> HttpClient {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = Server::start(
            &self.host,
            listener,
            ServerOptions::new(ROOT_TOKEN).unwrap(),
        );
        HttpClient {
            address,
            embedded_server: Some(server.await.unwrap()),
        }
    }
}

impl super::Server {
    pub fn create_client(&self) -> HttpClient {
        HttpClient {
            address: self.address().into(),
            embedded_server: None,
        }
    }
}

impl HttpClient {
    /// Connects and sends `request_line`, which omits the HTTP version, and `headers`.
    pub async fn start_request(&self, request_line: &str, headers: &[&str]) -> RawConnection {
        let mut connection = RawConnection::new(TcpStream::connect(&self.address).await.unwrap());
        let mut header_lines: String = headers
            .iter()
            .map(|header| format!("{header}\r\n"))
            .collect();
        if !headers.iter().any(|header| header.starts_with("host:")) {
            header_lines += "host: here.test\r\n";
        }
        connection
            .write(&format!(
                "{request_line} HTTP/1.1\r\nconnection: close\r\n{header_lines}\r\n"
            ))
            .await;
        connection
    }

    pub async fn send_request(&self, request_line: &str, headers: &[&str]) -> HttpResponse {
        let text = self
            .start_request(request_line, headers)
            .await
            .read_until_closed()
            .await;
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        HttpResponse {
            status: head[9..12].parse().unwrap(),
            head: head.to_lowercase(),
            body: body.into(),
        }
    }

    /// Opens a WebSocket at `path`, or returns the status with which the server rejected it.
    pub async fn try_open_socket(
        &self,
        path: &str,
        headers: &[&str],
    ) -> Result<WebSocketClient, u16> {
        let mut request = format!("ws://{}{path}", self.address)
            .into_client_request()
            .unwrap();
        for (name, value) in headers
            .iter()
            .map(|header| header.split_once(": ").unwrap())
        {
            request.headers_mut().insert(
                name.parse::<hyper::header::HeaderName>().unwrap(),
                value.parse().unwrap(),
            );
        }
        let stream = TcpStream::connect(&self.address).await.unwrap();
        let config = WebSocketConfig::default().max_frame_size(None);
        match tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, response)) => {
                let protocol = response.headers().get("sec-websocket-protocol");
                Ok(WebSocketClient {
                    stream: socket,
                    protocol: protocol.map(|name| name.to_str().unwrap().into()),
                })
            }
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("the handshake for {path} failed: {error}"),
        }
    }

    pub async fn open_socket(&self, path: &str) -> WebSocketClient {
        self.try_open_socket(path, &[ROOT_AUTHORIZATION])
            .await
            .unwrap()
    }

    pub async fn shut_down(self, host: TestHost) {
        self.embedded_server
            .unwrap()
            .shutdown(host.host)
            .await
            .unwrap();
    }
}

impl HttpResponse {
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.body)
            .unwrap_or_else(|_| panic!("the body is not JSON: {}", self.body))
    }
}

impl WebSocketClient {
    pub async fn send(&mut self, message: impl Into<Message>) {
        self.stream.send(message.into()).await.unwrap();
    }

    pub async fn send_raw(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).await.unwrap();
    }

    pub async fn receive(&mut self) -> Message {
        tokio::time::timeout(WAIT_TIMEOUT, self.stream.next())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
    }

    pub async fn receive_text(&mut self) -> String {
        self.receive().await.into_text().unwrap().as_str().into()
    }

    pub async fn send_and_receive(&mut self, text: &str) -> String {
        self.send(text).await;
        self.receive_text().await
    }

    /// Receives the next frame, which must be a close frame, and returns its code.
    pub async fn receive_close_code(&mut self) -> u16 {
        match self.receive().await {
            Message::Close(Some(close)) => close.code.into(),
            other => panic!("expected a close frame, got {other:?}"),
        }
    }

    /// Reads raw bytes without replying to pings until the host disconnects.
    pub async fn wait_until_disconnected(mut self) {
        _ = tokio::time::timeout(
            WAIT_TIMEOUT,
            self.stream.get_mut().read_to_end(&mut Vec::new()),
        )
        .await
        .unwrap();
    }
}
