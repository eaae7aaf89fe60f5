//! The client side of a WebSocket.

use std::mem;
use std::net::TcpStream;

use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, Message, WebSocket};

use crate::http::Request;
use crate::{Host, Value};

/// The close codes that RFC 6455 reserves for a close frame with no code and for a lost connection.
const NO_STATUS_CODE: u16 = 1005;
const ABNORMAL_CLOSURE_CODE: u16 = 1006;

/// An open WebSocket. Its methods return the messages already sent, and never wait for future ones.
pub struct Socket<'a> {
    host: &'a Host,
    stream: WebSocket<TcpStream>,
    received_messages: Vec<Message>,
    close_code: Option<u16>,
}

impl<'a> Socket<'a> {
    pub(crate) fn open(host: &'a Host, request: Request<()>) -> Result<Self, u16> {
        let address = host.address();
        let mut upgrade_request = format!("ws://{address}{}", request.uri())
            .into_client_request()
            .expect("the path is malformed");
        upgrade_request
            .headers_mut()
            .extend(request.into_parts().0.headers);
        let stream = TcpStream::connect(address).unwrap();
        stream
            .set_read_timeout(Some(crate::RESPONSE_TIMEOUT))
            .unwrap();
        let handshake_result = tungstenite::client(upgrade_request, stream);
        host.wait_until_quiescent();
        match handshake_result {
            Ok((stream, _)) => Ok(Self {
                host,
                stream,
                received_messages: Vec::new(),
                close_code: None,
            }),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(response.status().as_u16())
            }
            Err(HandshakeError::Interrupted(_)) => {
                panic!(
                    "the WebSocket handshake timed out; the clock does not advance during a request"
                )
            }
            Err(error) => panic!("the WebSocket handshake failed: {error}"),
        }
    }

    /// Sends `message`, and waits until the host is quiescent.
    #[track_caller]
    pub fn send(&mut self, message: impl Into<Message>) {
        self.stream
            .send(message.into())
            .expect("cannot send on a closed socket");
        self.synchronize_with_host();
        self.host.wait_until_quiescent();
    }

    /// Returns the messages received since the previous call.
    pub fn receive(&mut self) -> Vec<Message> {
        self.synchronize_with_host();
        mem::take(&mut self.received_messages)
    }

    /// Like [`receive`](Self::receive), but parses each message as JSON.
    #[track_caller]
    pub fn receive_json(&mut self) -> Vec<Value> {
        self.receive()
            .into_iter()
            .map(|message| serde_json::from_slice(&message.into_data()))
            .collect::<Result<_, _>>()
            .expect("a received message is not valid JSON")
    }

    /// Returns the close code, or `None` if the socket is open.
    pub fn close_code(&mut self) -> Option<u16> {
        self.synchronize_with_host();
        self.close_code
    }

    /// Closes the socket, and waits until the host is quiescent.
    pub fn close(mut self) {
        _ = self.stream.close(None);
        while self.stream.read().is_ok() {}
        self.host.wait_until_quiescent();
    }

    /// Uses a ping as a barrier: the host sends the pong only after it has read every earlier frame
    /// and written every queued message.
    fn synchronize_with_host(&mut self) {
        _ = self.stream.send(Message::Ping(Default::default()));
        while self.close_code.is_none() {
            match self.stream.read() {
                Ok(Message::Pong(_)) => return,
                Ok(Message::Close(frame)) => {
                    self.close_code = Some(frame.map_or(NO_STATUS_CODE, |frame| frame.code.into()));
                }
                Ok(message) => self.received_messages.push(message),
                Err(_) => self.close_code = Some(ABNORMAL_CLOSURE_CODE),
            }
        }
    }
}
