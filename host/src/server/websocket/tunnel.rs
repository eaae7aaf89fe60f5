//! Relays a WebSocket's bytes between its client and the node that owns its object.

use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};

use super::connection::create_shutdown_close;
use super::frame_tracker::FrameTracker;
use crate::guest::socket::{CloseStatus, Frame, Tunnel};
use crate::server::revocation::Credential;
use crate::server::shutdown::ShutdownListener;

const BUFFER_BYTES: usize = 4096;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run_tunnel(
    tunnel: Tunnel,
    on_upgrade: OnUpgrade,
    credential: Option<Credential>,
    mut shutdown: ShutdownListener,
) {
    let Ok(client_stream) = on_upgrade.await.map(TokioIo::new) else {
        return;
    };
    let (mut client_reader, mut client_writer) = io::split(client_stream);
    let (mut owner_reader, mut owner_writer) = io::split(tunnel.stream);
    let mut sent_frames = FrameTracker::default();
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut is_write_incomplete = false;
    let relay_to_owner = async {
        _ = io::copy(&mut client_reader, &mut owner_writer).await;
        _ = owner_writer.shutdown().await;
        std::future::pending().await
    };
    let relay_to_client = async {
        while let Ok(length @ 1..) = owner_reader.read(&mut buffer).await {
            is_write_incomplete = true;
            client_writer.write_all(&buffer[..length]).await?;
            client_writer.flush().await?;
            sent_frames.scan_bytes(&buffer[..length]);
            is_write_incomplete = false;
        }
        io::Result::Ok(())
    };
    let close = tokio::select! {
        () = relay_to_owner => CloseStatus::object_moved(),
        _ = relay_to_client => CloseStatus::object_moved(),
        () = tunnel.link_closed.cancelled() => CloseStatus::object_moved(),
        () = shutdown.wait_until_triggered() => create_shutdown_close(),
        () = Credential::wait_until_revoked(credential) => CloseStatus::token_revoked(),
    };
    let close_streams = async {
        // The owner must stop queuing frames, and must treat the socket as closed.
        _ = owner_writer.shutdown().await;
        if !is_write_incomplete
            && sent_frames.is_between_messages()
            && !sent_frames.has_close_frame()
        {
            client_writer
                .write_all(Frame::close(&close).as_bytes())
                .await?;
        }
        client_writer.shutdown().await?;
        io::copy(&mut client_reader, &mut io::sink()).await
    };
    _ = tokio::time::timeout(CLOSE_TIMEOUT, close_streams).await;
}
