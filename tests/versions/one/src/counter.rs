//! The counter class that all versions of the app share.

macro_rules! define_counter {
    ($class:ident, $version:literal) => {
        use std::time::Duration;

        use dormouse_sdk::http::{Body, Request, Response};
        use dormouse_sdk::socket::{self, Message, Socket};
        use dormouse_sdk::{Handle, Result, alarm, call, class, log, object, sleep, storage};

        #[derive(Default)]
        pub struct $class;

        #[class]
        impl $class {
            pub fn get_version(&self) -> u32 {
                $version
            }

            pub fn add(&mut self, by: u64) -> Result<u64> {
                let total = storage::get("total")?.unwrap_or(0) + by;
                storage::put("total", &total)?;
                Ok(total)
            }

            pub fn add_in(&mut self, delay_ms: u64) -> Result<()> {
                alarm::set_in(Duration::from_millis(delay_ms))
            }

            #[alarm]
            fn handle_alarm(&mut self) -> Result<()> {
                self.add(1000).map(drop)
            }

            /// Sleeps for `delay_ms`, and then makes another object call `get_version` on this one.
            pub async fn sleep_then_get_version(_: Handle<Self>, delay_ms: u64) -> Result<u32> {
                sleep(Duration::from_millis(delay_ms)).await;
                log::info!("asking");
                Ok(call::<Self>("other").get_version_of(object::name()).await?)
            }

            pub async fn get_version_of(_: Handle<Self>, name: String) -> Result<u32> {
                log::info!("asked");
                call::<Self>(name).get_version().await
            }

            #[fetch]
            fn accept_socket(&mut self, request: Request<Body>) -> Result<Response<Body>> {
                let (_, response) = socket::upgrade(&request).accept()?;
                Ok(response)
            }

            /// Adds 1, and replies with the version.
            #[socket_message]
            fn handle_message(&mut self, sender: Socket, _: Message) -> Result<()> {
                self.add(1)?;
                sender.send(Message::from_json(&self.get_version())?)
            }
        }
    };
}
