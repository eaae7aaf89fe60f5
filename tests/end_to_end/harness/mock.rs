//! A loopback HTTP server whose every accept, read and write is scripted by the test.

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::WAIT_TIMEOUT;

pub struct MockServer {
    listener: TcpListener,
    pub port: u16,
}

/// Either end of a TCP connection on which a test reads and writes HTTP as text.
pub struct RawConnection(BufReader<TcpStream>);

impl MockServer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            port: listener.local_addr().unwrap().port(),
            listener,
        }
    }

    pub fn get_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub async fn accept_stream(&self) -> TcpStream {
        tokio::time::timeout(WAIT_TIMEOUT, self.listener.accept())
            .await
            .unwrap()
            .unwrap()
            .0
    }

    pub async fn accept(&self) -> RawConnection {
        RawConnection::new(self.accept_stream().await)
    }

    pub async fn has_no_connection(&self) -> bool {
        super::yield_to_other_tasks().await;
        futures::FutureExt::now_or_never(self.listener.accept()).is_none()
    }
}

impl RawConnection {
    pub fn new(stream: TcpStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn has_no_input(&mut self) -> bool {
        super::yield_to_other_tasks().await;
        futures::FutureExt::now_or_never(self.0.fill_buf()).is_none()
    }

    /// Reads up to and including `delimiter`.
    pub async fn read_until(&mut self, delimiter: &str) -> String {
        read_until(&mut self.0, delimiter).await
    }

    pub async fn write(&mut self, text: &str) {
        self.write_bytes(text.as_bytes()).await;
    }

    pub async fn write_bytes(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    /// Sends a FIN, and leaves the read side open.
    pub async fn half_close(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// Writes a response. `status` may be followed by header lines.
    pub async fn send_response(&mut self, status: &str, body: &str) {
        self.write(&format!(
            "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ))
        .await;
    }

    pub async fn read_until_closed(mut self) -> String {
        let mut remainder = Vec::new();
        _ = tokio::time::timeout(WAIT_TIMEOUT, self.0.read_to_end(&mut remainder))
            .await
            .unwrap();
        String::from_utf8_lossy(&remainder).into()
    }
}

pub async fn read_until(reader: &mut (impl AsyncBufRead + Unpin), delimiter: &str) -> String {
    let mut text = Vec::new();
    while !text.ends_with(delimiter.as_bytes()) {
        let read = reader.read_until(*delimiter.as_bytes().last().unwrap(), &mut text);
        let read_length = tokio::time::timeout(WAIT_TIMEOUT, read)
            .await
            .unwrap()
            .unwrap();
        assert!(
            read_length > 0,
            "{delimiter:?} is not in {:?}",
            String::from_utf8_lossy(&text)
        );
    }
    String::from_utf8(text).unwrap()
}
