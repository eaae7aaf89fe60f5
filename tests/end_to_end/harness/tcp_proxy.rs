//! A loopback TCP proxy that simulates network partitions and slow links.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use super::wait_until;

const BUFFER_SIZE: usize = 64 << 10;

/// A TCP proxy. While blocked, it buffers traffic, and delivers it once unblocked.
#[derive(Clone)]
pub struct TcpProxy {
    pub(super) address: String,
    target: Arc<Mutex<String>>,
    is_blocked: Arc<Mutex<bool>>,
    blocked_changed: Arc<Condvar>,
    delay: Arc<Mutex<Duration>>,
    /// The text that `run_until_forwarded` waits for. Cleared when a chunk contains it.
    expected_text: Arc<Mutex<Option<&'static str>>>,
}

impl TcpProxy {
    pub(super) fn start(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proxy = Self {
            address,
            target: Arc::new(target.to_owned().into()),
            is_blocked: Arc::default(),
            blocked_changed: Arc::default(),
            delay: Arc::default(),
            expected_text: Arc::default(),
        };
        let shared_proxy = proxy.clone();
        thread::spawn(move || {
            for client_stream in listener.incoming().flatten() {
                let Ok(target_stream) = TcpStream::connect(&*shared_proxy.target.lock().unwrap())
                else {
                    continue;
                };
                for (source, destination) in [
                    (
                        client_stream.try_clone().unwrap(),
                        target_stream.try_clone().unwrap(),
                    ),
                    (target_stream, client_stream),
                ] {
                    let shared_proxy = shared_proxy.clone();
                    thread::spawn(move || shared_proxy.forward_bytes(source, destination));
                }
            }
        });
        proxy
    }

    pub(super) fn set_target(&self, target: &str) {
        *self.target.lock().unwrap() = target.into();
    }

    fn forward_bytes(&self, mut source: TcpStream, mut destination: TcpStream) {
        let mut buffer = vec![0; BUFFER_SIZE];
        _ = destination.set_nodelay(true);
        loop {
            let length = source.read(&mut buffer).unwrap_or(0);
            drop(
                self.blocked_changed
                    .wait_while(self.is_blocked.lock().unwrap(), |is_blocked| *is_blocked),
            );
            if length == 0 || destination.write_all(&buffer[..length]).is_err() {
                _ = destination.shutdown(Shutdown::Write);
                return;
            }
            let get_forwarded_text = || String::from_utf8_lossy(&buffer[..length]);
            self.expected_text
                .lock()
                .unwrap()
                .take_if(|text| get_forwarded_text().contains(*text));
            let delay = *self.delay.lock().unwrap();
            thread::sleep(delay * length as u32 / buffer.len() as u32);
        }
    }

    /// Runs `operation`, waits until the proxy has forwarded `text`, and returns the operation's
    /// result.
    pub fn run_until_forwarded<T>(&self, text: &'static str, operation: impl FnOnce() -> T) -> T {
        *self.expected_text.lock().unwrap() = Some(text);
        let result = operation();
        wait_until(|| self.expected_text.lock().unwrap().is_none());
        result
    }

    /// Limits throughput to [`BUFFER_SIZE`] bytes per `delay`.
    pub fn set_delay(&self, delay: Duration) {
        *self.delay.lock().unwrap() = delay;
    }

    pub fn set_blocked(&self, is_blocked: bool) {
        *self.is_blocked.lock().unwrap() = is_blocked;
        self.blocked_changed.notify_all();
    }
}
