//! Notifies connections and streams that the server is shutting down.

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct ShutdownSignal(watch::Sender<bool>);

/// Held by each connection and stream until it ends, so that a shutdown can wait for all of them.
pub struct ShutdownListener(watch::Receiver<bool>);

impl ShutdownSignal {
    pub fn subscribe(&self) -> ShutdownListener {
        ShutdownListener(self.0.subscribe())
    }

    pub fn trigger(&self) {
        self.0.send_replace(true);
    }

    /// Returns once every [`ShutdownListener`] has been dropped.
    pub async fn wait_for_listeners(&self) {
        self.0.closed().await;
    }
}

impl ShutdownListener {
    pub async fn wait_until_triggered(&mut self) {
        _ = self.0.wait_for(|is_triggered| *is_triggered).await;
    }
}
